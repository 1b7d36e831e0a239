//! Certificates, made anew for each control plane.

use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, PublicKeyData, SigningKey,
};

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// Both in PEM.
#[derive(Clone)]
pub struct KeyAndCertificate {
    pub key: String,
    pub certificate: String,
}

/// On the curve P-256.
pub(crate) fn new_key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap()
}

impl Authority {
    pub fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, new_key()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A certificate for a server on loopback, or for a client with this user name.
    pub fn issue(&self, name: &str) -> KeyAndCertificate {
        let hosts = ["127.0.0.1", "localhost", "kubernetes.default.svc"].map(String::from);
        let mut params = CertificateParams::new(hosts).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        let key = new_key();
        KeyAndCertificate {
            certificate: params.signed_by(&key, &self.0).unwrap().pem(),
            key: key.serialize_pem(),
        }
    }

    /// A client certificate of X.509 version 1, as MicroK8s makes and rcgen cannot. `issuer` is our own name.
    pub fn issue_v1(&self, issuer: &str, name: &str) -> KeyAndCertificate {
        let sequence = |parts: &[&[u8]]| der(0x30, &parts.concat());
        let common_name = |name: &str| {
            sequence(&[&der(0x31, &sequence(&[&der(6, &[85, 4, 3]), &der(12, name.as_bytes())]))])
        };
        let ecdsa_with_sha256 = sequence(&[&der(6, &[42, 134, 72, 206, 61, 4, 3, 2])]);
        let validity = sequence(&[&der(23, b"200101000000Z"), &der(24, b"40960101000000Z")]);
        let (serial, key) = (der(2, &[1]), new_key());
        let (issuer, subject, public_key) =
            (common_name(issuer), common_name(name), key.subject_public_key_info());
        let signed = sequence(&[&serial, &ecdsa_with_sha256, &issuer, &validity, &subject, &public_key]);
        let signature = der(3, &[vec![0], self.0.key().sign(&signed).unwrap()].concat());
        let encoded = BASE64_STANDARD.encode(sequence(&[&signed, &ecdsa_with_sha256, &signature]));
        let certificate = format!("-----BEGIN CERTIFICATE-----\n{encoded}\n-----END CERTIFICATE-----\n");
        KeyAndCertificate { certificate, key: key.serialize_pem() }
    }
}

fn der(tag: u8, content: &[u8]) -> Vec<u8> {
    let length = match u16::try_from(content.len()).unwrap().to_be_bytes() {
        [0, low @ ..0x80] => vec![low],
        [0, low] => vec![0x81, low],
        [high, low] => vec![0x82, high, low],
    };
    [&[tag], &length[..], content].concat()
}
