//! The CA for an address that is the reader's own, and not the target's.

use pem::{EncodeConfig, LineEnding};

/// The certificates that work now, and those that the target announces. If a publicly trusted certificate
/// works now there is no CA, since naming one would end the trust in that certificate.
pub fn trusting_both(working: Option<&str>, announced: Option<&str>) -> Option<String> {
    let mut certificates = Vec::new();
    for block in [working?].into_iter().chain(announced).flat_map(pem::parse_many).flatten() {
        if block.tag() == "CERTIFICATE" && !certificates.contains(&block) {
            certificates.push(block);
        }
    }
    let config = EncodeConfig::new().set_line_ending(LineEnding::LF);
    Some(certificates.iter().map(|block| pem::encode_config(block, config)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_announced_ca_is_added_once_and_never_replaces_what_works() {
        let [old, new] = ["AQID", "BAUG"]
            .map(|der| format!("-----BEGIN CERTIFICATE-----\n{der}\n-----END CERTIFICATE-----\n"));
        let both = format!("{old}{new}");
        for (working, announced, expected) in [
            (Some(&*old), Some(&*new), Some(&*both)),
            (Some(&both), Some(&new), Some(&both)),
            (Some(&old), Some("no PEM"), Some(&old)),
            (Some(&old), None, Some(&old)),
            (None, Some(&new), None),
        ] {
            assert_eq!(trusting_both(working, announced).as_deref(), expected);
        }
    }
}
