//! Watch.

use std::{io::Write, sync::Arc, time::Duration};

use http::StatusCode;
use seedlet_fleet_store::{Collection, Event, Object, Read, Version, Watch};
use serde_json::Value;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep};

use crate::{
    protocol::{
        encode::Encoder,
        failure::Failure,
        response::{self, CHUNK, Gone, JSON, Response, Sink},
        twins,
    },
    reads::{
        limits::Limits,
        list::{Question, Twins},
    },
};

const LONGEST: Duration = Duration::from_secs(1800);
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// Well within the time for which the store keeps changes.
const BOOKMARK_INTERVAL: Duration = Duration::from_secs(20);

/// `held` lives as long as the watch. `check` is asked now and then whether it may go on.
pub async fn start(
    question: Question,
    held: impl Send + 'static,
    check: impl Fn() -> Result<(), Failure> + Send + Sync + 'static,
) -> Result<Response, Failure> {
    // Clients list again only if a 410 comes inside the stream.
    let opened = match open(&question).await {
        Err(failure) if failure.code != StatusCode::GONE => return Err(failure),
        opened => opened,
    };
    Ok(response::streamed(
        JSON,
        false,
        question.stall_timeout,
        async move |sink| {
            let _held = held;
            let Question {
                options,
                encoder,
                collection,
                twins,
                limits,
                ..
            } = question;
            let mut stream = Stream {
                sink,
                encoder,
                buffer: Vec::new(),
                collection,
                twins,
                limits,
            };
            let (initial, watch) = match opened {
                Ok(opened) => opened,
                Err(failure) => return stream.send("ERROR", &failure.status()).await,
            };
            if let Some((objects, version)) = initial {
                stream.send_events(objects.into_iter().map(Event::Added)).await?;
                if options.send_initial_events == Some(true) {
                    stream.send("BOOKMARK", &stream.encoder.bookmark(version, true)).await?;
                }
            }
            stream
                .follow(
                    watch,
                    options.timeout.unwrap_or(LONGEST).min(LONGEST),
                    options.bookmarks,
                    check,
                )
                .await
        },
    ))
}

async fn open(question: &Question) -> Result<(Option<(Vec<Object>, Version)>, Watch), Failure> {
    let Question {
        collection,
        selection,
        options,
        ..
    } = question;
    let (initial, after) = match (options.send_initial_events, options.version) {
        (Some(true), _) | (None, None) => {
            let mut page = question.page(options.latest(), None).await?;
            // In this order the version of each event is a place to resume from: all that is unsent is newer.
            page.objects.sort_unstable_by_key(Object::version);
            (Some((page.objects, page.version)), page.version)
        }
        (_, Some(version)) => {
            if question.twins == Twins::Refuse {
                question.page(Read::Latest, None).await?;
            }
            (None, version)
        }
        (Some(false), None) => (None, question.page(Read::Latest, Some(0)).await?.version),
    };
    Ok((initial, collection.watch(selection.clone(), after)?))
}

struct Stream {
    sink: Sink,
    encoder: Encoder,
    buffer: Vec<u8>,
    collection: Collection,
    twins: Twins,
    limits: Arc<Limits>,
}

impl Stream {
    async fn follow(
        &mut self,
        mut watch: Watch,
        duration: Duration,
        bookmarks: bool,
        check: impl Fn() -> Result<(), Failure>,
    ) -> Result<(), Gone> {
        let mut end = std::pin::pin!(sleep(duration));
        let mut checks = interval_at(Instant::now() + CHECK_INTERVAL, CHECK_INTERVAL);
        checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut last_bookmark = Instant::now();
        let failure = loop {
            let is_over = tokio::select! {
                biased;
                () = &mut end => true,
                _ = checks.tick() => false,
                events = watch.next() => match events {
                    Ok(events) => {
                        if let Err(failure) = self.refuse_twins(&events) {
                            break failure;
                        }
                        self.send_events(events).await?;
                        self.await_turn(&watch).await;
                        continue;
                    }
                    Err(error) => break error.into(),
                },
            };
            if let Err(failure) = check() {
                break failure;
            }
            if bookmarks && (is_over || last_bookmark.elapsed() >= BOOKMARK_INTERVAL) {
                last_bookmark = Instant::now();
                self.send("BOOKMARK", &self.encoder.bookmark(watch.position(), false))
                    .await?;
            }
            if is_over {
                return Ok(());
            }
        };
        self.send("ERROR", &failure.status()).await
    }

    /// Lets events gather while many watchers are busy. One that is behind has a full send ready, and does not wait.
    async fn await_turn(&self, watch: &Watch) {
        if !watch.is_behind() {
            // It fails only if the turn is a minute away, and then sending at once is right.
            let _ = self.limits.watch_sends.admit().await;
        }
    }

    fn refuse_twins(&self, events: &[Event]) -> Result<(), Failure> {
        if self.twins != Twins::Refuse {
            return Ok(());
        }
        events.iter().try_for_each(|event| match event {
            Event::Added(object) => twins::refuse(&self.collection, object),
            _ => Ok(()),
        })
    }

    async fn send_events(&mut self, events: impl IntoIterator<Item = Event, IntoIter: Send>) -> Result<(), Gone> {
        for event in events {
            let (kind, object, version) = match &event {
                Event::Added(object) => ("ADDED", object, None),
                Event::Modified(object) => ("MODIFIED", object, None),
                Event::Deleted(object, version) => ("DELETED", object, Some(*version)),
            };
            // Writing to a vector cannot fail.
            let _ = write!(self.buffer, r#"{{"type":"{kind}","object":"#);
            self.encoder.event(&self.collection, object, version, &mut self.buffer);
            self.buffer.extend(b"}\n");
            if self.buffer.len() >= CHUNK {
                self.flush().await?;
            }
        }
        self.flush().await
    }

    async fn send(&mut self, kind: &str, object: &Value) -> Result<(), Gone> {
        let _ = writeln!(self.buffer, r#"{{"type":"{kind}","object":{object}}}"#);
        self.flush().await
    }

    async fn flush(&mut self) -> Result<(), Gone> {
        if self.buffer.is_empty() {
            Ok(())
        } else {
            self.sink.send(std::mem::take(&mut self.buffer)).await
        }
    }
}
