//! A resource's name as people type it. This is the one place that knows kubectl's rules for it.

use super::Resource;

/// Letter case does not matter in either part.
pub struct Name<'a> {
    resource: &'a str,
    /// `GROUP` or `VERSION.GROUP`.
    qualifier: Option<&'a str>,
}

impl<'a> Name<'a> {
    pub fn parse(text: &'a str) -> Self {
        match text.split_once('.') {
            Some((resource, qualifier)) => Self {
                resource,
                qualifier: Some(qualifier),
            },
            None => Self {
                resource: text,
                qualifier: None,
            },
        }
    }

    pub fn may_be_in(&self, group: &str, version: &str) -> bool {
        let Some(qualifier) = self.qualifier else { return true };
        let (first, rest) = qualifier.split_once('.').unwrap_or((qualifier, ""));
        qualifier.eq_ignore_ascii_case(group)
            || (first.eq_ignore_ascii_case(version) && rest.eq_ignore_ascii_case(group))
    }

    pub fn is_long_for(&self, resource: &Resource) -> bool {
        let long_names = [&resource.plural, &resource.singular, &resource.kind];
        long_names.iter().any(|known| known.eq_ignore_ascii_case(self.resource))
    }

    pub fn is_short_for(&self, resource: &Resource) -> bool {
        resource
            .short_names
            .iter()
            .any(|known| known.eq_ignore_ascii_case(self.resource))
    }
}
