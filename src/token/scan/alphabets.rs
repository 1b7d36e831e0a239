//! Which bytes a token can have. These are tables, since each byte of a passage is looked up several times.

static BASE64URL: [bool; 256] = letters_digits_and(b"-_");
static BASE64: [bool; 256] = letters_digits_and(b"-_+/");
static TOKEN: [bool; 256] = letters_digits_and(b"-_+/.=");

pub fn is_base64url(byte: &u8) -> bool {
    BASE64URL[usize::from(*byte)]
}

/// In either alphabet.
pub fn is_base64(byte: &u8) -> bool {
    BASE64[usize::from(*byte)]
}

/// Whether a byte can be part of a token, plain or in base64.
pub fn is_token_byte(byte: &u8) -> bool {
    TOKEN[usize::from(*byte)]
}

const fn letters_digits_and(mut signs: &[u8]) -> [bool; 256] {
    let (mut table, mut byte) = ([false; 256], 0u8);
    while byte.is_ascii() {
        table[byte as usize] = byte.is_ascii_alphanumeric();
        byte += 1;
    }
    while let [sign, rest @ ..] = signs {
        table[*sign as usize] = true;
        signs = rest;
    }
    table
}
