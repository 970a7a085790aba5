//! SelfSubjectAccessReview, which k9s and `kubectl auth can-i` send as protobuf and others as JSON.

use serde_json::{Value, json};

/// The `spec` of a review.
pub fn decode(body: &[u8]) -> Option<Value> {
    let Some(envelope) = body.strip_prefix(b"k8s\0") else {
        return serde_json::from_slice::<Value>(body).ok()?.get("spec").cloned();
    };
    let spec = field(field(envelope, 2)?, 2)?;
    let texts = |message: &[u8], names: &[&str]| -> Value {
        let text = |number| String::from_utf8_lossy(field(message, number).unwrap_or_default()).into_owned();
        names.iter().zip(1..).map(|(name, number)| (*name, text(number))).collect()
    };
    Some(match field(spec, 1) {
        Some(attributes) => {
            json!({"resourceAttributes": texts(attributes, &["namespace", "verb", "group", "version", "resource", "subresource", "name"])})
        }
        None => json!({"nonResourceAttributes": texts(field(spec, 2)?, &["path", "verb"])}),
    })
}

/// The bytes of one field of a message, all of whose fields are strings or messages.
fn field(mut message: &[u8], number: usize) -> Option<&[u8]> {
    loop {
        let tag = varint(&mut message).filter(|tag| tag & 7 == 2)?;
        let length = varint(&mut message)?;
        let value = message.split_off(..length)?;
        if tag >> 3 == number {
            return Some(value);
        }
    }
}

fn varint(bytes: &mut &[u8]) -> Option<usize> {
    let length = bytes.iter().take(4).position(|byte| *byte < 0x80)? + 1;
    Some(bytes.split_off(..length)?.iter().rev().fold(0, |value, byte| value << 7 | usize::from(byte & 0x7f)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_protobuf_and_survives_any_truncation() {
        let body = b"k8s\0\x0a\x00\x12\x12\x0a\x00\x12\x0e\x0a\x0c\x12\x04list\x2a\x04pods";
        let attributes = &decode(body).unwrap()["resourceAttributes"];
        assert_eq!((&attributes["verb"], &attributes["resource"]), (&json!("list"), &json!("pods")));
        assert!((0..body.len()).all(|length| decode(&body[..length]).is_none()));
    }
}
