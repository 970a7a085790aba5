//! A program's output, a line at a time.

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

/// Where a line was printed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    /// Standard output.
    Output,
    /// Standard error.
    Error,
}

/// A line, or a piece of a very long one.
pub struct Line {
    /// Where it was printed.
    pub stream: Stream,
    /// With its line break, if it has one.
    pub bytes: Vec<u8>,
}

/// The lines of both streams. It ends when all processes that hold them have closed them.
pub type Lines = BoxStream<'static, Line>;

pub(crate) fn lines(pipe: Option<impl AsyncRead + Send + Unpin + 'static>, stream: Stream, longest: u64) -> Lines {
    let next = move |reader: Option<BufReader<_>>| async move {
        let mut reader = reader?;
        let mut bytes = Vec::new();
        (&mut reader).take(longest).read_until(b'\n', &mut bytes).await.ok()?;
        (!bytes.is_empty()).then_some((Line { stream, bytes }, Some(reader)))
    };
    stream::unfold(pipe.map(BufReader::new), next).boxed()
}
