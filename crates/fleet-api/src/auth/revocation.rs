//! Ending a watch or a log stream when the right to it ends.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{HeaderMap, StatusCode};
use http_body::Frame;
use http_body_util::{BodyExt, BodyStream, StreamBody};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    auth::access::{Access, Action},
    protocol::{
        failure::Failure,
        response::{Gone, Response},
    },
};

/// With the time for which a verdict is remembered, and one review that fails, a stream ends within a minute.
const CHECK_INTERVAL: Duration = Duration::from_secs(15);

/// `headers` are those of the request, whose token is checked again too.
pub fn end_when_revoked(response: Response, access: Arc<Access>, headers: HeaderMap, action: Action) -> Response {
    let is_watch = action.verb == "watch";
    let revoked = Box::pin(async move {
        let check = || async { access.authorize(&access.authenticate(&headers).await?, &action).await };
        await_refusal(check).await
    });
    response.map(|body| {
        let mut frames = BodyStream::new(body).take_until(revoked);
        let with_the_reason = stream::poll_fn(move |cx| {
            let frame = std::task::ready!(frames.poll_next_unpin(cx));
            frame
                .or_else(|| Some(last_frame(&frames.take_result()?, is_watch)))
                .into()
        });
        StreamBody::new(with_the_reason).boxed_unsync()
    })
}

/// A garden that misses one review ends nothing.
async fn await_refusal<F: Future<Output = Result<(), Failure>>>(check: impl Fn() -> F) -> Failure {
    let mut is_in_doubt = false;
    loop {
        sleep(CHECK_INTERVAL).await;
        match check().await {
            Ok(()) => is_in_doubt = false,
            Err(failure) if failure.code == StatusCode::SERVICE_UNAVAILABLE && !is_in_doubt => is_in_doubt = true,
            Err(failure) => return failure,
        }
    }
}

/// A watch's frames hold whole events. A log has no way to say why, and must not end like a whole one.
fn last_frame(failure: &Failure, is_watch: bool) -> Result<Frame<Bytes>, Gone> {
    if !is_watch {
        return Err(Gone);
    }
    let event = json!({"type": "ERROR", "object": failure.status()});
    Ok(Frame::data(format!("{event}\n").into()))
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    async fn seconds_until_the_end(answers: &[u16]) -> u64 {
        let started = tokio::time::Instant::now();
        let answers = RefCell::new(answers.iter());
        let check = async || match *answers.borrow_mut().next().unwrap() {
            200 => Ok(()),
            code => Err(Failure::new(StatusCode::from_u16(code).unwrap(), "")),
        };
        await_refusal(check).await;
        started.elapsed().as_secs()
    }

    #[tokio::test(start_paused = true)]
    async fn a_refusal_ends_it_at_once_and_a_silent_garden_at_the_second_time_in_a_row() {
        assert_eq!(seconds_until_the_end(&[403]).await, 15);
        assert_eq!(seconds_until_the_end(&[200, 401]).await, 30);
        assert_eq!(seconds_until_the_end(&[503, 200, 503, 503]).await, 60);
    }
}
