//! A capability is a nonce, a dot, and the owner token's signature of the nonce and the child's name.

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hmac::{Hmac, KeyInit as _, Mac as _};
use sha2::Sha256;

use crate::wire::Text;

pub fn issue(token: &Text<'_>, nonce: &str, child_name: &Text<'_>) -> Text<'static> {
    let signature = signer(token, nonce, child_name).finalize().into_bytes();
    format!("{nonce}.{}", URL_SAFE_NO_PAD.encode(signature)).into()
}

/// The decoder refuses padding and stray bits, so each capability has exactly one spelling.
pub fn verifies(capability: &Text<'_>, token: &Text<'_>, child_name: &Text<'_>) -> bool {
    if let Ok(text) = str::from_utf8(capability.as_bytes())
        && let Some((nonce, signature)) = text.split_once('.')
        && !nonce.is_empty()
        && let Ok(signature) = URL_SAFE_NO_PAD.decode(signature)
    {
        return signer(token, nonce, child_name)
            .verify_slice(&signature)
            .is_ok();
    }
    false
}

fn signer(token: &Text<'_>, nonce: &str, child_name: &Text<'_>) -> Hmac<Sha256> {
    let signer = Hmac::<Sha256>::new_from_slice(token.to_string().as_bytes())
        .expect("HMAC takes a key of any size");
    signer.chain_update(format!("{nonce}\0{child_name}"))
}
