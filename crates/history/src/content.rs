//! The states of objects: how they are packed, and what a change between two of them is.

use anyhow::anyhow;
use seedlet_fleet_store::{Intent, values_at};
use serde_json::Value;
use zstd::zstd_safe::{self, CCtx, DCtx};

use crate::database::{Damaged, Role};

const LEVEL: i32 = 1;
/// Beyond what any API server stores.
const LARGEST: u64 = 64 << 20;

/// The kinds that are written only to show that something is alive, and the fields that say so.
const HEARTBEATS: [(&str, &str); 4] = [
    ("leases.coordination.k8s.io", "renewTime"),
    ("nodes", "lastHeartbeatTime"),
    ("seeds.core.gardener.cloud", "lastUpdateTime"),
    ("shoots.core.gardener.cloud", "lastUpdateTime"),
];
/// Records of what happens, and not of what is wanted.
const RECORDS: [&str; 5] = [
    "endpoints",
    "endpointslices.discovery.k8s.io",
    "events",
    "events.events.k8s.io",
    "leases.coordination.k8s.io",
];

#[derive(Default)]
pub struct Packer {
    compressor: CCtx<'static>,
    decompressor: DCtx<'static>,
}

impl Packer {
    /// Against `base`, which may be empty.
    pub fn pack(&mut self, content: &[u8], base: &[u8]) -> anyhow::Result<Vec<u8>> {
        let mut packed = Vec::with_capacity(zstd_safe::compress_bound(content.len()));
        let outcome = self.compressor.compress_using_dict(&mut packed, content, base, LEVEL);
        outcome.map_err(|code| anyhow!("cannot compress: {}", zstd_safe::get_error_name(code)))?;
        Ok(packed)
    }

    pub fn unpack(&mut self, packed: &[u8], base: &[u8], expected: i32) -> Result<Vec<u8>, Damaged> {
        let length = zstd_safe::get_frame_content_size(packed)
            .ok()
            .flatten()
            .filter(|length| *length <= LARGEST);
        let mut content = Vec::with_capacity(length.and_then(|length| length.try_into().ok()).ok_or(Damaged)?);
        self.decompressor
            .decompress_using_dict(&mut content, packed, base)
            .map_err(|_| Damaged)?;
        (checksum(&content) == expected).then_some(content).ok_or(Damaged)
    }
}

#[expect(clippy::cast_possible_truncation, reason = "the format takes the low half")]
pub fn checksum(content: &[u8]) -> i32 {
    xxhash_rust::xxh3::xxh3_64(content) as i32
}

pub fn json_of(content: &[u8]) -> &str {
    let text = str::from_utf8(content).unwrap_or_default();
    text.split_once('\n').map_or(text, |(json, _)| json)
}

/// Whether two states differ only in the time of a sign of life.
pub fn is_a_heartbeat(resource: &str, old: &[u8], new: &[u8]) -> bool {
    fn forget(value: &mut Value, field: &str) {
        match value {
            Value::Object(fields) => {
                fields.retain(|name, _| {
                    ![field, "managedFields", "seedlet.dev/resource-version"].contains(&name.as_str())
                });
                fields.values_mut().for_each(|value| forget(value, field));
            }
            Value::Array(values) => values.iter_mut().for_each(|value| forget(value, field)),
            _ => {}
        }
    }
    let Some((_, field)) = HEARTBEATS.iter().find(|(name, _)| *name == resource) else {
        return false;
    };
    let [old, new] = [old, new].map(|content| {
        let mut object = serde_json::from_str(json_of(content)).unwrap_or_default();
        forget(&mut object, field);
        object
    });
    old == new
}

/// A first sorting, so that the usual question need not unpack what controllers do. An empty state is none.
pub fn role(resource: &str, old: &[u8], new: &[u8], intents: [Option<Intent>; 2]) -> Role {
    let is_intended = match (old, new) {
        _ if RECORDS.contains(&resource) => false,
        ([], only) | (only, []) => !values_at(json_of(only), "metadata.ownerReferences.controller").contains(&"true"),
        // Without a status, as with a Secret, what has changed may be hidden.
        _ => !matches!(intents, [Some(old), Some(new)] if old == new),
    };
    if is_intended { Role::Intended } else { Role::Derived }
}

/// The version that an object has on its seed, or 0.
pub fn seed_version(content: &[u8]) -> u64 {
    let after = json_of(content)
        .split_once(r#""seedlet.dev/resource-version":""#)
        .map(|(_, after)| after);
    after
        .and_then(|after| after.split('"').next()?.parse().ok())
        .unwrap_or(0)
}
