//! An answer's body: unpacked, and bounded in size and in how long it may stall.

use std::{
    io,
    pin::Pin,
    sync::atomic::Ordering::Relaxed,
    task::{Context, Poll, ready},
    time::Duration,
};

use async_compression::tokio::bufread::GzipDecoder;
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream::BoxStream};
use http_body::{Body, Frame};
use http_body_util::StreamBody;
use hyper::body::Incoming;
use seedlet_watch::SHORTEST_WATCH;
use tokio::time::{Instant, Sleep};
use tokio_util::{
    io::{ReaderStream, StreamReader},
    task::task_tracker::TaskTrackerToken,
};

use super::pool::Channel;

const LARGEST_DOCUMENT: usize = 256 << 20;
/// Ten times what etcd stores by default.
const LARGEST_EVENT: usize = 16 << 20;
/// Less than this does not count as progress, or a trickle could hold a request for ever.
const PROGRESS: usize = 1 << 10;
const UNPACKED_CHUNK: usize = 64 << 10;

pub type AnswerBody = StreamBody<BoxStream<'static, io::Result<Frame<Bytes>>>>;

/// What an answer is, which decides its bounds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// Read whole.
    Document,
    /// Read an object at a time, by a reader with a limit of its own.
    Page,
    Watch,
    Log,
}

/// An answer whose head has arrived.
pub struct Answer {
    pub body: Incoming,
    pub channel: Channel,
    pub shape: Shape,
    /// How long it may make no progress.
    pub patience: Option<Duration>,
    pub is_gzipped: bool,
    pub asked: Instant,
    /// Keeps a replaced connection open until the answer has ended.
    pub in_flight: Option<TaskTrackerToken>,
}

impl Answer {
    pub fn into_body(self) -> AnswerBody {
        let shape = self.shape;
        let chunks = if self.is_gzipped {
            let mut decoder = GzipDecoder::new(StreamReader::new(Arriving::new(self)));
            decoder.multiple_members(true);
            ReaderStream::with_capacity(decoder, UNPACKED_CHUNK).boxed()
        } else {
            Arriving::new(self).boxed()
        };
        let mut size = 0;
        let bounded = chunks.map(move |chunk| {
            let chunk = chunk?;
            count(shape, &chunk, &mut size)?;
            Ok(chunk)
        });
        StreamBody::new(bounded.map_ok(Frame::data).boxed())
    }
}

/// `size` is that of the document so far, or of the current event.
fn count(shape: Shape, chunk: &[u8], size: &mut usize) -> io::Result<()> {
    *size = match shape {
        Shape::Watch => memchr::memrchr(b'\n', chunk).map_or(*size + chunk.len(), |at| chunk.len() - at),
        Shape::Document => *size + chunk.len(),
        Shape::Page | Shape::Log => 0,
    };
    match shape {
        Shape::Watch if *size > LARGEST_EVENT => Err(io::Error::other("a watch event is larger than 16 MiB")),
        Shape::Document if *size > LARGEST_DOCUMENT => Err(io::Error::other("the answer is larger than 256 MiB")),
        _ => Ok(()),
    }
}

/// The bytes as they come off the wire.
struct Arriving {
    /// None once it has ended.
    answer: Option<Answer>,
    deadline: Option<Pin<Box<Sleep>>>,
    received: usize,
    received_at_last_progress: usize,
}

impl Arriving {
    fn new(answer: Answer) -> Self {
        let deadline = answer.patience.map(|patience| Box::pin(tokio::time::sleep(patience)));
        Self {
            answer: Some(answer),
            deadline,
            received: 0,
            received_at_last_progress: 0,
        }
    }

    fn note(&mut self, chunk: &[u8]) {
        self.received += chunk.len();
        let Some(Answer {
            shape,
            patience: Some(patience),
            ..
        }) = self.answer
        else {
            return;
        };
        if let Some(deadline) = &mut self.deadline
            && (shape == Shape::Watch || self.received - self.received_at_last_progress >= PROGRESS)
        {
            self.received_at_last_progress = self.received;
            deadline.as_mut().reset(Instant::now() + patience);
        }
    }

    fn finish(&mut self) -> io::Result<()> {
        let Some(Answer {
            channel,
            shape,
            asked,
            in_flight,
            ..
        }) = self.answer.take()
        else {
            return Ok(());
        };
        channel.release();
        drop(in_flight);
        // Counted from the request, since a buffering proxy sends the head of a quiet watch only at its end.
        if shape == Shape::Watch && self.received == 0 && asked.elapsed() < SHORTEST_WATCH {
            return Err(io::Error::other("the server ended the watch at once"));
        }
        Ok(())
    }
}

impl Stream for Arriving {
    type Item = io::Result<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<io::Result<Bytes>>> {
        let Some(answer) = &mut self.answer else {
            return Poll::Ready(None);
        };
        let Poll::Ready(frame) = Pin::new(&mut answer.body).poll_frame(cx) else {
            let Some(deadline) = &mut self.deadline else {
                return Poll::Pending;
            };
            ready!(deadline.as_mut().poll(cx));
            if let Some(answer) = self.answer.as_ref().filter(|answer| answer.shape == Shape::Watch) {
                answer.channel.went_silent().store(true, Relaxed);
            }
            return Poll::Ready(Some(Err(io::Error::other("the answer stalled"))));
        };
        Poll::Ready(match frame {
            Some(Ok(frame)) => {
                let chunk = frame.into_data().unwrap_or_default();
                self.note(&chunk);
                Some(Ok(chunk))
            }
            // kube takes an error that mentions an early EOF for a clean end, and would resume as if nothing happened.
            Some(Err(error)) => {
                let cause = seedlet_text::describe(&error).replace("EOF", "end");
                Some(Err(io::Error::other(format!("the connection was lost: {cause}"))))
            }
            None => self.finish().err().map(Err),
        })
    }
}
