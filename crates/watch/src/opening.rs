//! A watch that has been asked for, and has yet to answer.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use kube::{Client, client::Body};
use tokio::time::{Instant, sleep_until};

use crate::{
    Exchange,
    delivery::Delivery,
    query::Ask,
    request::{self, Error},
};

/// How long a login, a new socket or a buffered watch may overrun before the copy counts as behind.
const SLACK: Duration = Duration::from_millis(500);

pub struct Opening {
    answer: BoxFuture<'static, Result<Body, Error>>,
    exchange: Arc<Exchange>,
    pub asked: Instant,
    /// How long the server was asked to keep it open.
    pub length: Duration,
    sent: Option<Instant>,
    is_late: bool,
}

pub enum News {
    Answered(Result<Body, Error>),
    /// Changes may be going unseen. Told once.
    Late,
    /// Something on the way keeps the headers.
    HeldBack,
}

impl Opening {
    pub fn new(client: &Client, ask: Ask, seconds: u64, exchange: &Arc<Exchange>) -> Self {
        let client = client.clone();
        let for_request = exchange.clone();
        let answer = async move { Ok(request::send(&client, ask, &for_request).await?.into_body()) };
        Self {
            answer: answer.boxed(),
            exchange: exchange.clone(),
            asked: Instant::now(),
            length: Duration::from_secs(seconds),
            sent: None,
            is_late: false,
        }
    }

    pub async fn next(&mut self, delivery: &Delivery) -> News {
        loop {
            let (deadline, news) = match self.sent {
                None => (self.asked + SLACK, News::Late),
                Some(sent) if delivery.is_streamed() => (sent + delivery.header_patience(), News::HeldBack),
                Some(sent) => (sent + self.length + SLACK, News::Late),
            };
            let is_told = self.is_late && matches!(news, News::Late);
            tokio::select! {
                biased;
                answer = &mut self.answer => return News::Answered(answer),
                () = self.exchange.sent(), if self.sent.is_none() => self.sent = Some(Instant::now()),
                () = sleep_until(deadline), if !is_told => {
                    self.is_late |= matches!(news, News::Late);
                    return news;
                }
            }
        }
    }
}
