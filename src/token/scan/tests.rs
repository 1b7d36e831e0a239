use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use proptest::{prelude::*, sample::select};
use serde_json::json;

use super::*;
use crate::unpack::tests::gzip;

/// Bytes that look random, and are the same in every run.
fn noise(seed: u64, length: usize) -> Vec<u8> {
    let next = |state: &u64| Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
    std::iter::successors(Some(seed), next).skip(2).take(length).map(|state| (state >> 56) as u8).collect()
}

/// A token as the API server makes it with a key of this size: ECDSA for 256, and otherwise RSA.
fn token(seed: u64, bits: usize) -> String {
    let name = format!("deployer{}", "s".repeat(seed as usize % 3));
    let (alg, signature_bytes) = if bits == 256 { ("ES256", 64) } else { ("RS256", bits / 8) };
    let header = json!({"alg": alg, "kid": BASE64_URL_SAFE_NO_PAD.encode(noise(1, 32))}).to_string();
    let account = json!({"name": name, "uid": "0b9e4d21-5b1a-4c55-9d0e-2a6f7f3c0c1e"});
    let claims = format!(
        r#"{{"aud":["https://kubernetes.default.svc"],"exp":1893542400,"jti":"{seed}","kubernetes.io":{{"namespace":"ci","serviceaccount":{account}}},"sub":"system:serviceaccount:ci:{name}"}}"#
    );
    let parts = [header.into_bytes(), claims.into_bytes(), noise(seed, signature_bytes)];
    parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part)).join(".")
}

fn base64(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}

fn scan(text: impl AsRef<[u8]>) -> Scan {
    let mut scan = Scan::new(usize::MAX);
    assert!(scan.read("log", &mut text.as_ref()).is_continue());
    scan
}

/// The tokens, and what was not read.
fn found(text: impl AsRef<[u8]>) -> (Vec<String>, Vec<String>) {
    let scan = scan(text);
    let tokens = scan.tokens().iter().map(|found| found.token.expose().to_owned()).collect();
    (tokens, scan.not_read.first.iter().map(Unread::to_string).collect())
}

fn only(token: &str) -> (Vec<String>, Vec<String>) {
    (vec![token.to_owned()], Vec::new())
}

fn wrapped(text: &str, width: usize, line_break: &str) -> String {
    let lines: Vec<_> = text.as_bytes().chunks(width).map(String::from_utf8_lossy).collect();
    lines.join(line_break)
}

const WORDS: &str = "kubectl config set-credentials deployer --kubeconfig /builds/app/kubeconfig --token";

/// Puts a piece of text on the line with this number.
type Margins = fn(usize, &str) -> String;
const MARGINS: [Margins; 12] = [
    |_, text| format!("{text}\n"),
    |_, text| format!("+{text}\n"),
    |_, text| format!("-{text}\r\n"),
    |_, text| format!("+    {text}\n"),
    |_, text| format!("> {text}\r\n\r\n"),
    |n, text| format!("2026-10-01T09:00:{:02}.{}Z {text}\n", n % 60, n * 37),
    |n, text| format!("2026-10-01T09:00:00.{n:06}Z 01O{}{text}\n", if n == 0 { ' ' } else { '+' }),
    |n, text| format!("[2026-10-01 09:00:{:02}] +{text}\n", n % 60),
    |n, text| format!("#12 {}.{} {text} \\\n", n + 8, n * 7),
    |n, text| format!("{:>6}\t{text}\n", n + 8),
    |_, text| format!("\x1b[36mweb-1  |\x1b[0m \x1b[1m{text}\x1b[0m\n"),
    |n, text| format!(r#"{{"log":"{text}\n","stream":"stdout","time":"2026-10-01T09:00:00.{n}Z"}}"#) + "\n",
];

fn in_margins(text: &str, width: usize, margins: Margins) -> String {
    wrapped(text, width, "\0").split('\0').enumerate().map(|(n, line)| margins(n, line)).collect()
}

/// As Go's `hex.Dump` and `hexdump -C` print it.
fn hex_dump(bytes: &[u8]) -> String {
    let row = |(index, row): (usize, &[u8])| {
        let halves: Vec<String> =
            row.chunks(8).map(|half| spelled(half, |it| format!("{it:02x}"), " ")).collect();
        let text: String =
            row.iter().map(|&it| if (32..127).contains(&it) { it as char } else { '.' }).collect();
        format!("{:08x}  {:<48}  |{text}|\n", index * 16, halves.join("  "))
    };
    bytes.chunks(16).enumerate().map(row).collect()
}

fn xxd(bytes: &[u8]) -> String {
    let row = |(index, row): (usize, &[u8])| {
        let pairs = wrapped(&spelled(row, |it| format!("{it:02x}"), ""), 4, " ");
        format!("{:08x}: {pairs:<39}  {}\n", index * 16, String::from_utf8_lossy(row).replace('\n', "."))
    };
    bytes.chunks(16).enumerate().map(row).collect()
}

fn spelled(bytes: &[u8], spell: fn(&u8) -> String, separator: &str) -> String {
    bytes.iter().map(spell).collect::<Vec<_>>().join(separator)
}

#[test]
fn a_token_is_found_whole_however_a_log_has_it() {
    for token in [256, 2048, 3072, 4096].map(|bits| token(7, bits)) {
        let encoded = |prefix: &str, suffix: &str| base64(format!("{prefix}{token}{suffix}"));
        let hashes = format!("{}\n", "0f".repeat(32)).repeat(12);
        let utf16: Vec<u8> = token.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let packed = base64(gzip(&token));
        for (case, text) in [
            token.clone(),
            format!("Bearer {token}.\r\nnext line"),
            format!("a {token} b\n").repeat(3),
            format!("\x1b[1;32m{}\x1b[0m\x1b[K{}\x1b[0m", &token[..50], &token[50..]),
            format!(r#"{{"log":"\u001b[32m{token}\n{token}\n"}}"#),
            format!("https://example.com/?auth=Bearer%20{}&next=1", token.replace('.', "%2E")),
            format!("TOKEN_{token}_backup"),
            wrapped(&token, 60, " "),
            wrapped(&token, 1, "\n"),
            wrapped(&token, 60, r"\u001b[0m"),
            wrapped(&token, 60, r"\\n"),
            format!("eyJ\n{token}\n{hashes}"),
            format!("> {}\r\n> thanks", wrapped(&token, 5, "\r\n> ")),
            format!("  token: {}\nkind: Secret", encoded("", "")),
            format!("{}\nnext", encoded("a", "")),
            wrapped(&encoded("token: ", "\nuser: b"), 76, "\n"),
            format!("{}***\n{token}", &token[..token.len() - 20]),
            format!("{}\nand then {hashes}{token}", &token[..token.len() - 20]),
            String::from_utf8_lossy(&utf16).into_owned(),
            base64(&utf16),
            packed.replace('/', r"\/").replace('+', r"\u002B"),
            packed.replace('/', "%2F").replace('+', "%2B"),
            BASE64_URL_SAFE_NO_PAD.encode(gzip(&token)),
        ]
        .into_iter()
        .enumerate()
        {
            assert!(found(text) == only(&token), "case {case}, with {} bytes", token.len());
        }
    }
}

#[test]
fn packed_data_in_a_list_of_bytes_is_named() {
    let bytes = gzip(token(7, 2048));
    for text in [
        format!("{bytes:?}"),
        spelled(&bytes, u8::to_string, " "),
        spelled(&bytes, |it| format!("{it:#x}"), ", "),
    ] {
        assert_eq!(found(text).1.len(), 1);
    }
}

#[test]
fn a_token_that_is_written_as_numbers_is_found_at_every_offset() {
    let token = token(7, 2048);
    for (offset, content) in (0..16)
        .flat_map(|offset| [(offset, token.clone()), (offset, base64(" ".repeat(offset % 3) + &token))])
    {
        let bytes = [&b"k8s\0\n\x12 \"\\|12 34 \n"[..offset], content.as_bytes(), b"\x12\x08 end"].concat();
        let hex = spelled(&bytes, |it| format!("{it:02x}"), "");
        for (case, text) in [
            hex_dump(&bytes),
            json!({"msg": "Response Body", "body": hex_dump(&bytes)}).to_string(),
            hex_dump(&bytes).lines().enumerate().map(|(n, row)| MARGINS[5](n, &format!("\t{row}"))).collect(),
            xxd(&bytes),
            format!("map[token:[{}]]", spelled(&bytes, u8::to_string, " ")),
            format!("{bytes:?}"),
            json!(bytes).to_string(),
            format!("{:#}", json!(bytes)),
            format!("[]uint8{{{}}}", spelled(&bytes, |it| format!("{it:#x}"), ", ")),
            spelled(&bytes, |it| format!(r"\x{it:02x}"), ""),
            wrapped(&hex, 60, "\n"),
            hex.to_uppercase(),
            format!("0x{hex}"),
        ]
        .into_iter()
        .enumerate()
        {
            assert!(found(format!("body: {text}\n")) == only(&token), "case {case}, at {offset}");
        }
    }
}

#[test]
fn a_dump_is_read_far_from_its_start_and_in_a_json_string() {
    let token = token(7, 2048);
    assert!(found(xxd(("#".repeat((64 << 10) + 12) + &token).as_bytes())) == only(&token));
    assert!(found(json!({"stdout": xxd(token.as_bytes())}).to_string()) == only(&token));
}

#[test]
fn a_long_signature_is_not_cut_where_a_line_ends_at_a_shorter_ones_length() {
    for token in [2048, 3072, 4096].map(|bits| token(7, bits)) {
        for width in 16..=200 {
            let text = wrapped(&format!("{token}\n{}", "and some more words\n".repeat(40)), width, "\n");
            assert!(found(text) == only(&token), "{} bytes in lines of {width}", token.len());
        }
    }
}

#[test]
fn a_signature_does_not_run_on_into_a_token_in_base64() {
    let tokens = vec![token(1, 2048), token(2, 4096)];
    // Sixteen of these lines end where the longest signature would.
    let text = format!("{}\n{}", tokens[0], wrapped(&base64(&tokens[1]), 64, "\n"));
    assert!(found(text) == (tokens, Vec::new()));
}

#[test]
fn lines_of_a_token_that_begin_with_a_minus_by_chance_are_not_taken_for_a_diff() {
    let mut token = token(7, 2048);
    for line in 1..=3 {
        let at = (token.len() / 64 - line) * 64;
        token.replace_range(at..=at, "-");
    }
    assert!(found(wrapped(&token, 64, "\n")) == only(&token));
}

#[test]
fn a_line_that_gitlab_has_broken_anywhere_is_put_together() {
    let token = token(7, 2048);
    for text in [token.clone(), base64(&token)] {
        for (start, end) in (1..text.len()).map(|at| text.split_at(at)) {
            let log =
                MARGINS[6](0, &format!("token: {start}")) + &MARGINS[6](1, end) + &MARGINS[6](0, "done");
            assert!(found(log) == only(&token), "after {} bytes", start.len());
        }
    }
}

#[test]
fn tokens_on_adjacent_lines_stay_apart_and_other_jwts_are_noted() {
    let tokens = vec![token(1, 2048), token(2, 256), token(3, 4096), token(4, 2048)];
    for separator in ["\n", ""] {
        assert!(found(tokens.join(separator) + "\nthe end") == (tokens.clone(), Vec::new()));
    }
    let coloured = tokens.join("\n").replace("eyJh", "\x1b[31meyJ\x1b[mh");
    assert!(found(coloured) == (tokens, Vec::new()));
    let scan = scan(Token::with_claims(&json!({"sub": "alice"})).expose());
    assert!(scan.tokens().is_empty() && scan.has_other_jwts && scan.not_read.count == 0);
}

#[test]
fn a_piece_of_a_token_is_named_with_its_line_and_hides_no_whole_token() {
    let (whole, other) = (token(1, 256), token(2, 2048));
    let end_of_claims = other.rfind('.').unwrap();
    for (case, piece) in [
        other[..20].to_owned(),
        other[8..].to_owned(),
        other[end_of_claims - 60..end_of_claims].to_owned(),
        base64(&other[100..]),
        base64(base64(&other[..200])),
        base64(gzip(&other[..200])),
        format!("{} word {}", &other[..150], &other[150..]),
        format!("{}***{}", &other[..150], &other[160..]),
    ]
    .into_iter()
    .enumerate()
    {
        let (tokens, unread) = found(format!("{whole}\n{}got: {piece}\n", "a line\n".repeat(20_000)));
        assert!(tokens == [whole.clone()], "case {case}");
        let expected = "cannot read log from line 20002: it holds a token that is cut or broken up";
        assert_eq!(unread, [expected], "case {case}");
    }
    assert!(found(format!("{}\n{whole}", &other[..150])).0 == [whole.clone()]);
    assert_eq!(found(format!("got: {} (masked)\n", &other[..20]).repeat(2)).1.len(), 1);
    let scan = scan(format!("\n{}", &other[..other.len() - 9]));
    assert_eq!(scan.tokens()[0].cut_at.as_deref(), Some("line 2 of log"));
}

#[test]
fn a_manifest_or_an_audit_event_in_base64_is_not_taken_for_a_piece_of_a_token() {
    let text = r#"{"user":{"username":"system:serviceaccount:ci:a"},"path":"/var/run/secrets/kubernetes.io/serviceaccount/token",
        "annotations":{"kubernetes.io/service-account.name":"a","kubernetes.io/service-account.uid":"1"}}"#;
    for shift in ["", " ", "  "] {
        assert_eq!(found(base64(format!("{shift}{text}"))), Default::default());
    }
    assert_eq!(found(wrapped(&base64(noise(3, 100_000)), 64, "\n")), Default::default());
}

#[test]
fn what_is_encoded_too_deeply_or_cannot_be_unpacked_is_named() {
    let token = token(7, 256);
    let nested = |layers| (0..layers).fold(token.clone(), |text, _| base64(text));
    assert!(found(nested(MAX_BASE64_LAYERS)) == only(&token));
    for (text, cause) in [
        (nested(MAX_BASE64_LAYERS + 1), "it has more than 6 layers of base64"),
        (base64(&gzip(noise(1, 900))[..600]), "it holds packed data in base64, and it is cut short"),
        (hex_dump(&gzip(&token)), "it holds compressed data that is written as numbers"),
    ] {
        let (_, unread) = found(format!("data:\n{text}"));
        assert!(unread.len() == 1 && unread[0].contains(&format!("line 2: {cause}")), "{unread:?}");
    }
}

#[test]
fn a_token_is_found_once_wherever_a_block_or_a_passage_ends() {
    let token = token(7, 4096);
    let release = in_margins(&base64(base64(gzip(&token))), 76, MARGINS[7]);
    // The first filler is passed over, and the second is searched.
    for (filler, end) in [("#", 64 << 10), ("JWXYZ#", passages::MAX_BYTES - (32 << 10))] {
        for (text, before_the_end) in [(&token, 1), (&token, 700), (&release, 700)] {
            let line = format!("{filler:#<999}\n");
            let filler = line.repeat(end / 1000 + 1);
            let log = format!("{}\n{text}\n{}", &filler[..end - before_the_end], line.repeat(100));
            assert!(found(log) == only(&token), "{before_the_end} before {end}");
        }
    }
}

#[test]
fn the_scan_breaks_off_at_the_first_token_past_its_limit() {
    let tokens = |count| (0..count).map(|seed| token(seed, 256) + "\n").collect::<String>();
    let mut scan = Scan::new(3);
    assert!(scan.read("log", &mut tokens(3).repeat(2).as_bytes()).is_continue() && !scan.has_too_many());
    assert!(scan.read("log", &mut base64(gzip(tokens(9))).as_bytes()).is_break());
    assert_eq!(scan.tokens().len(), 4);
}

proptest! {
    #![proptest_config(crate::testing::seeded(512))]

    #[test]
    fn no_text_around_a_token_hides_it(
        before in "(eyJ|ZXlKaGJH|SmhiR2Np|[.a=\n \x1bé]){0,12}",
        after in "(eyJ|ZXlKaGJH|[.a=\n é]){0,12}",
    ) {
        let token = token(7, 256);
        let (tokens, _) = found(format!("{before}{token}{after}"));
        prop_assert!(tokens.contains(&token));
    }

    /// Each layer is a number of bytes before the content, and whether it is compressed before it is encoded.
    #[test]
    fn a_token_is_found_at_every_alignment_of_every_layer_in_lines_of_any_width(
        seed: u64,
        bits in select(&[256, 2048, 3072, 4096][..]),
        layers in prop::collection::vec((0..60usize, any::<bool>()), 0..=3),
        (indent, width) in (0..80usize, 16..130usize),
        margins in 0..MARGINS.len(),
    ) {
        let token = token(seed, bits);
        let text = layers.iter().fold(token.clone(), |text, (shift, is_compressed)| {
            let text = format!("{} {text}\nkind: Secret\n", &WORDS[..*shift]);
            if *is_compressed { base64(gzip(text)) } else { base64(text) }
        });
        let log = in_margins(&format!("{} {text}", &WORDS[..indent]), width, MARGINS[margins]);
        let (tokens, unread) = found(format!("Step 1\n{log}Step 2\n"));
        prop_assert!((tokens, unread.clone()) == only(&token), "{unread:?}");
    }

    #[test]
    fn a_token_that_other_words_break_up_anywhere_is_found_or_named(
        seed: u64,
        layers in 0..=3,
        at: prop::sample::Index,
        words in "\n?[a-zA-Z0-9:*+ -]{1,30}\n?",
    ) {
        let token = token(seed, 2048);
        let mut text = (0..layers).fold(token.clone(), |text, _| base64(text));
        text.insert_str(at.index(text.len()), &words);
        let scan = scan(text);
        // A token that is found damaged is not accepted, and so is not taken for dead either.
        prop_assert!(!scan.tokens().is_empty() || scan.not_read.count > 0);
    }
}
