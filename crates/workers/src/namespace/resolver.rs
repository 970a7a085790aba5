//! The addresses behind the API server's host name, which Pods may use instead of the Endpoints.

use std::{net::IpAddr, time::Duration};

use seedlet_client_map::Connection;
use seedlet_pacing::Backoff;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::policy::Rule;

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Resolved {
    /// The last answer. None until the first.
    pub rule: Option<Rule>,
    pub problem: Option<String>,
}

impl Resolved {
    /// What is known before any lookup.
    fn at_first(host: Option<&(String, u16)>) -> Self {
        Self {
            rule: host.is_none().then(Rule::default),
            problem: None,
        }
    }
}

/// Resolves the host of each connection in turn, until the task is dropped.
pub fn start(
    mut connections: watch::Receiver<Connection>,
    interval: Duration,
) -> (watch::Receiver<Resolved>, AbortOnDropHandle<()>) {
    let mut host = host_of(&connections.borrow());
    let (answers, resolved) = watch::channel(Resolved::at_first(host.as_ref()));
    let task = async move {
        loop {
            let lookups = host
                .clone()
                .map(|host| keep_resolving(host, interval, system_lookup, answers.clone()));
            let lookups = lookups.map(|lookups| AbortOnDropHandle::new(tokio::spawn(lookups)));
            let Ok(next) = connections
                .wait_for(|next| host_of(next) != host)
                .await
                .map(|next| host_of(&next))
            else {
                return;
            };
            if let Some(lookups) = lookups {
                lookups.abort();
                // It must not publish the old host's answer after this.
                let _ = lookups.await;
            }
            host = next;
            answers.send_replace(Resolved::at_first(host.as_ref()));
        }
    };
    (resolved, AbortOnDropHandle::new(tokio::spawn(task)))
}

/// The name and port to resolve, if any.
fn host_of(connection: &Connection) -> Option<(String, u16)> {
    let server = connection.server()?;
    let service = || {
        Some((
            std::env::var("KUBERNETES_SERVICE_HOST").ok()?,
            std::env::var("KUBERNETES_SERVICE_PORT").ok()?.parse().ok()?,
        ))
    };
    choose(
        (server.host()?.into(), server.port_u16().unwrap_or(443)),
        connection.is_in_cluster(),
        service(),
    )
}

fn choose(server: (String, u16), in_cluster: bool, service: Option<(String, u16)>) -> Option<(String, u16)> {
    let is_name = |(host, _): &(String, u16)| host.trim_matches(['[', ']']).parse::<IpAddr>().is_err();
    let service = if in_cluster { service } else { None };
    std::iter::once(server).chain(service).find(is_name)
}

/// Publishes the answers of `lookup` for ever. A failure keeps the last one.
async fn keep_resolving<F: Future<Output = std::io::Result<Vec<IpAddr>>>>(
    (host, port): (String, u16),
    interval: Duration,
    lookup: impl Fn(String) -> F,
    resolved: watch::Sender<Resolved>,
) {
    let mut backoff = Backoff::default();
    loop {
        let answer = tokio::time::timeout(LOOKUP_TIMEOUT, lookup(host.clone()))
            .await
            .unwrap_or_else(|late| Err(late.into()));
        let mut next = resolved.borrow().clone();
        let mut pause = interval;
        match answer {
            Ok(addresses) => {
                let rule = Rule {
                    addresses: addresses.into_iter().collect(),
                    ports: [("TCP".into(), port.into())].into(),
                };
                next = Resolved {
                    rule: Some(rule),
                    problem: None,
                };
                backoff.working();
            }
            Err(error) => {
                next.problem = Some(format!("cannot resolve {host}: {error}"));
                pause = pause.min(backoff.next_delay());
            }
        }
        resolved.send_if_modified(|current| std::mem::replace(current, next.clone()) != next);
        tokio::time::sleep(pause).await;
    }
}

async fn system_lookup(host: String) -> std::io::Result<Vec<IpAddr>> {
    Ok(tokio::net::lookup_host((host, 0))
        .await?
        .map(|address| address.ip().to_canonical())
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_own_service_host_stands_only_for_our_own_cluster() {
        let service = Some(("api.here".to_owned(), 443));
        let by_ip = ("[fd00::1]".to_owned(), 6443);
        assert_eq!(choose(by_ip.clone(), false, service.clone()), None);
        assert_eq!(choose(by_ip, true, service.clone()), service);
        assert_eq!(
            choose(("api.there".into(), 1), true, service),
            Some(("api.there".into(), 1))
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_failure_keeps_the_last_answer() {
        let answers = parking_lot::Mutex::new(vec![Ok(vec![IpAddr::from([10, 0, 0, 1])])]);
        let lookup = move |_| std::future::ready(answers.lock().pop().unwrap_or(Err(std::io::Error::other("down"))));
        let (sender, mut resolved) = watch::channel(Resolved::default());
        tokio::spawn(keep_resolving(
            ("api".into(), 443),
            Duration::from_secs(30),
            lookup,
            sender,
        ));
        let failed = resolved.wait_for(|resolved| resolved.problem.is_some()).await.unwrap();
        assert_eq!(failed.rule.as_ref().unwrap().addresses.len(), 1);
    }
}
