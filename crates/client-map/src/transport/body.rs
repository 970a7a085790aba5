//! Bounds on the size and duration of an answer.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use anyhow::{anyhow, ensure};
use bytes::Bytes;
use http_body::{Body, Frame};
use hyper::body::Incoming;
use tokio::time::{Instant, Sleep};

use super::pool::Channel;

/// A page of 500 objects of half a megabyte each.
const MAX_DOCUMENT: usize = 256 << 20;
/// Ten times what etcd stores by default.
const MAX_EVENT: usize = 16 << 20;
/// A watch that ends sooner with nothing in it would be reopened in a tight loop.
const SHORTEST_WATCH: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub enum Bounds {
    Document { within: Duration },
    Watch { silence: Option<Duration> },
    Log,
}

pub struct Bounded {
    body: Incoming,
    bounds: Bounds,
    deadline: Option<Pin<Box<Sleep>>>,
    /// Bytes of the document, or of the current event.
    size: usize,
    empty_since: Option<Instant>,
    channel: Option<Channel>,
}

impl Bounded {
    pub fn new(body: Incoming, bounds: Bounds, channel: Channel) -> Self {
        let patience = match bounds {
            Bounds::Document { within } => Some(within),
            Bounds::Watch { silence } => silence,
            Bounds::Log => None,
        };
        let deadline = patience.map(|patience| Box::pin(tokio::time::sleep(patience)));
        Self { body, bounds, deadline, size: 0, empty_since: Some(Instant::now()), channel: Some(channel) }
    }

    fn count(&mut self, data: &[u8]) -> anyhow::Result<()> {
        match self.bounds {
            Bounds::Document { .. } => {
                self.size += data.len();
                ensure!(self.size <= MAX_DOCUMENT, "the answer is larger than 256 MiB");
            }
            Bounds::Watch { silence } => {
                self.size = memchr::memrchr(b'\n', data).map_or(self.size + data.len(), |at| data.len() - at);
                ensure!(self.size <= MAX_EVENT, "a watch event is larger than 16 MiB");
                if let (Some(deadline), Some(silence)) = (&mut self.deadline, silence) {
                    deadline.as_mut().reset(Instant::now() + silence);
                }
            }
            Bounds::Log => {}
        }
        self.empty_since = self.empty_since.filter(|_| data.is_empty());
        Ok(())
    }

    fn finish(&mut self) -> anyhow::Result<()> {
        if let Some(channel) = self.channel.take() {
            channel.release();
        }
        let hung_up = self.empty_since.take().is_some_and(|since| since.elapsed() < SHORTEST_WATCH);
        ensure!(!(hung_up && matches!(self.bounds, Bounds::Watch { .. })), "the server ended the watch at once");
        Ok(())
    }
}

impl Body for Bounded {
    type Data = Bytes;
    type Error = anyhow::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<anyhow::Result<Frame<Bytes>>>> {
        let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(cx) else {
            let Some(deadline) = &mut self.deadline else { return Poll::Pending };
            ready!(deadline.as_mut().poll(cx));
            return Poll::Ready(Some(Err(anyhow!("the answer stalled"))));
        };
        Poll::Ready(match frame {
            Some(Ok(frame)) => Some(frame.data_ref().map_or(Ok(()), |data| self.count(data)).map(|()| frame)),
            // kube takes an error that mentions an early EOF for a clean end, and would resume as if nothing happened.
            Some(Err(error)) => {
                Some(Err(anyhow!("the connection was lost: {}", crate::describe(&error).replace("EOF", "end"))))
            }
            None => self.finish().err().map(Err),
        })
    }
}
