//! Where the credentials of one cluster come from.

use std::{any::Any, sync::Arc};

use futures::{
    FutureExt, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
pub use seedlet_pacing::InFlight;

use crate::Credentials;

/// Reads the credentials of one cluster. Two providers are equal if they read from the same place.
pub trait Provider: PartialEq + Send + Sync + 'static {
    /// The place, for people: `Secret garden/seed-a`.
    fn origin(&self) -> String;

    /// Reads the credentials. This is called every few seconds, unless they are
    /// [minted](Credentials::minted_until).
    fn credentials(&self) -> impl Future<Output = anyhow::Result<Credentials>> + Send;

    /// The credentials, if it holds them already, so that reading them costs nothing and issues nothing.
    fn at_hand(&self) -> Option<Credentials> {
        None
    }

    /// Waits until the credentials may be read, where reads are limited. Unlike the read, this has no deadline. What it
    /// returns is held until the read has ended.
    fn turn(&self) -> impl Future<Output = Option<InFlight>> + Send {
        std::future::ready(None)
    }

    /// Yields when the credentials have changed, so that nobody has to wait for the next read.
    fn changes(&self) -> BoxStream<'static, ()> {
        stream::empty().boxed()
    }
}

impl Provider for Credentials {
    fn origin(&self) -> String {
        "given".into()
    }

    async fn credentials(&self) -> anyhow::Result<Credentials> {
        Ok(self.clone())
    }

    fn at_hand(&self) -> Option<Credentials> {
        Some(self.clone())
    }
}

/// Any [`Provider`]. Cheap to clone.
#[derive(Clone)]
pub struct DynProvider(Arc<dyn Erased>);

trait Erased: Any + Send + Sync {
    fn describe(&self) -> String;
    fn read(&self) -> BoxFuture<'_, anyhow::Result<Credentials>>;
    fn peek(&self) -> Option<Credentials>;
    fn await_turn(&self) -> BoxFuture<'_, Option<InFlight>>;
    fn subscribe(&self) -> BoxStream<'static, ()>;
    fn equals(&self, other: &dyn Any) -> bool;
}

impl<P: Provider> Erased for P {
    fn describe(&self) -> String {
        self.origin()
    }

    fn read(&self) -> BoxFuture<'_, anyhow::Result<Credentials>> {
        self.credentials().boxed()
    }

    fn peek(&self) -> Option<Credentials> {
        self.at_hand()
    }

    fn await_turn(&self) -> BoxFuture<'_, Option<InFlight>> {
        self.turn().boxed()
    }

    fn subscribe(&self) -> BoxStream<'static, ()> {
        self.changes()
    }

    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}

impl DynProvider {
    /// Hides the provider's type.
    pub fn new(provider: impl Provider) -> Self {
        (&provider as &dyn Any)
            .downcast_ref()
            .cloned()
            .unwrap_or_else(|| Self(Arc::new(provider)))
    }
}

impl PartialEq for DynProvider {
    fn eq(&self, other: &Self) -> bool {
        self.0.equals(other.0.as_ref())
    }
}

impl Provider for DynProvider {
    fn origin(&self) -> String {
        self.0.as_ref().describe()
    }

    async fn credentials(&self) -> anyhow::Result<Credentials> {
        self.0.as_ref().read().await
    }

    fn at_hand(&self) -> Option<Credentials> {
        self.0.as_ref().peek()
    }

    async fn turn(&self) -> Option<InFlight> {
        self.0.as_ref().await_turn().await
    }

    fn changes(&self) -> BoxStream<'static, ()> {
        self.0.as_ref().subscribe()
    }
}

/// Credentials that someone else has read, or why they could not.
#[derive(Clone, Debug, PartialEq)]
pub struct Known {
    origin: String,
    outcome: Result<Credentials, String>,
}

impl Known {
    /// Remembers what reading `origin` gave.
    pub fn new(origin: impl Into<String>, outcome: anyhow::Result<Credentials>) -> Self {
        Self {
            origin: origin.into(),
            outcome: outcome.map_err(|error| seedlet_text::describe(error.as_ref())),
        }
    }
}

impl Provider for Known {
    fn origin(&self) -> String {
        self.origin.clone()
    }

    async fn credentials(&self) -> anyhow::Result<Credentials> {
        self.outcome.clone().map_err(anyhow::Error::msg)
    }

    fn at_hand(&self) -> Option<Credentials> {
        self.outcome.clone().ok()
    }
}
