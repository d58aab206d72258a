//! Finds out what a VM's `customData` tells kubeadm to do, in cloud-init or Ignition form.

use std::io::Read;

use base64::{Engine, prelude::BASE64_STANDARD};
use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::json::Json;

const LARGEST_INFLATED: u64 = 4 << 20;

#[derive(Clone, Debug, PartialEq)]
pub enum BootData {
    Init,
    Join { token: String, is_control_plane: bool },
    Unusable,
}

impl BootData {
    pub fn read(custom_data: &str) -> Self {
        let mut text = inflate(&BASE64_STANDARD.decode(custom_data).unwrap_or_default());
        if let Ok(ignition) = serde_json::from_str::<Value>(&text) {
            let files = ignition["storage"]["files"].items().iter();
            text = files
                .filter_map(|file| read_data_url(file["contents"]["source"].text()))
                .collect::<Vec<_>>()
                .join("\n");
        }
        let lines = || text.lines().map(str::trim);
        if lines().any(|line| line == "kind: InitConfiguration") {
            return Self::Init;
        }
        let mut tokens = lines().filter_map(|line| line.strip_prefix("token: ")).map(|it| it.trim_matches(['"', '\'']));
        match tokens.find(|token| is_bootstrap_token(token)) {
            Some(token) => {
                Self::Join { token: token.into(), is_control_plane: lines().any(|it| it.starts_with("controlPlane:")) }
            }
            None => Self::Unusable,
        }
    }
}

fn is_bootstrap_token(text: &str) -> bool {
    let is_part = |part: &str, length| part.len() == length && part.bytes().all(|byte| byte.is_ascii_alphanumeric());
    text.split_once('.').is_some_and(|(id, secret)| is_part(id, 6) && is_part(secret, 16))
}

fn read_data_url(url: &str) -> Option<String> {
    let (header, data) = url.strip_prefix("data:")?.split_once(',')?;
    let data: Vec<u8> = percent_decode_str(data).collect();
    Some(inflate(&if header.ends_with(";base64") { BASE64_STANDARD.decode(data).ok()? } else { data }))
}

/// The text of data that may be compressed.
fn inflate(data: &[u8]) -> String {
    let mut text = String::new();
    match flate2::read::GzDecoder::new(data).take(LARGEST_INFLATED).read_to_string(&mut text) {
        Ok(_) => text,
        Err(_) => String::from_utf8_lossy(data).into_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> BootData {
        BootData::read(&BASE64_STANDARD.encode(text))
    }

    #[test]
    fn tells_init_from_both_kinds_of_join() {
        let join = |is_control_plane| BootData::Join { token: "abcdef.0123456789abcdef".into(), is_control_plane };
        assert_eq!(read("content: |\n  kind: InitConfiguration\n"), BootData::Init);
        assert_eq!(read("  token: abcdef.0123456789abcdef\n"), join(false));
        assert_eq!(read("  controlPlane: {}\n  token: abcdef.0123456789abcdef\n"), join(true));
        let ignition =
            r#"{"storage":{"files":[{"contents":{"source":"data:,a%0Atoken%3A%20abcdef.0123456789abcdef"}}]}}"#;
        assert_eq!(read(ignition), join(false));
        assert_eq!(read("token: short"), BootData::Unusable);
    }
}
