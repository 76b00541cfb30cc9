//! Photos and files, which WeChat keeps on a CDN under AES-128 in ECB mode with PKCS#7 padding.

use std::time::Duration;

use aes::Aes128;
use aes::cipher::{Array, BlockCipherDecrypt, KeyInit};
use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use crabtalk::channel::{File, MAX_ATTACHED};
use crabtalk::http::{Client, read_body};

const BLOCK: usize = 16;
const TIMEOUT: Duration = Duration::from_secs(300);

pub async fn download(http: &Client, file: &File) -> Result<Vec<u8>> {
    let fetch = async {
        let (head, body) = http.get(&file.locator, http::HeaderMap::new()).await?.into_parts();
        ensure!(head.status.is_success(), "WeChat answered {}", head.status);
        read_body(body, MAX_ATTACHED + BLOCK).await
    };
    let bytes =
        tokio::time::timeout(TIMEOUT, fetch).await.context("the download took too long")??.into();
    let Some(key) = &file.key else { return Ok(bytes) };
    let key = parse_key(key).context("its key is not an AES-128 key")?;
    tokio::task::spawn_blocking(move || decrypt(bytes, key))
        .await?
        .context("it does not decrypt with its key")
}

/// A key comes as hex, as base64 of its bytes, or as base64 of its hex.
fn parse_key(key: &str) -> Option<[u8; BLOCK]> {
    let from_hex = |hex: &str| {
        u128::from_str_radix(hex, 16).ok().filter(|_| hex.len() == 32).map(u128::to_be_bytes)
    };
    from_hex(key).or_else(|| {
        let bytes = STANDARD.decode(key).ok()?;
        bytes.as_slice().try_into().ok().or_else(|| from_hex(str::from_utf8(&bytes).ok()?))
    })
}

fn decrypt(mut bytes: Vec<u8>, key: [u8; BLOCK]) -> Option<Vec<u8>> {
    let cipher = Aes128::new(&Array::from(key));
    let (blocks, []) = bytes.as_chunks_mut::<BLOCK>() else { return None };
    for block in blocks {
        cipher.decrypt_block(block.into());
    }
    let padding = *bytes.last()?;
    let tail = bytes.split_off(bytes.len().checked_sub(padding.into())?);
    ((1..=BLOCK).contains(&tail.len()) && tail.iter().all(|byte| *byte == padding)).then_some(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_three_spellings_of_a_key_are_read() {
        let (key, hex) = (*b"0123456789abcdef", "30313233343536373839616263646566");
        for spelling in [hex.to_owned(), STANDARD.encode(key), STANDARD.encode(hex)] {
            assert_eq!(parse_key(&spelling), Some(key));
        }
        assert_eq!(parse_key("c2hvcnQ="), None);
    }
}
