//! The questions as tools of the Model Context Protocol, over standard input and output.

mod reply;
mod tools;

use std::{convert::Infallible, sync::Arc};

use anyhow::{Context, anyhow};
use rmcp::{
    ErrorData, RoleServer, ServerHandler, ServiceExt,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
        PaginatedRequestParams, ServerCapabilities, ServerConfig,
    },
    service::{RequestContext, ServerInitializeError},
};
use seedlet::client_map::{describe, leave_the_terminal_alone};
use seedlet_questions::query;
use tokio::sync::{Notify, watch};

use self::tools::Fleet;
use super::{
    ask::{FleetChoice, connect},
    interruption,
};

const INSTRUCTIONS: &str = "Read-only answers about a fleet of Kubernetes clusters, each of which is called a seed. \
    Every tool asks all seeds at once. Start with problems, and then ask changes. An answer that has `incomplete` lacks \
    some seeds, so what it does not show may still be so there.";

struct Server {
    link: watch::Receiver<Link>,
    wants_a_retry: Arc<Notify>,
}

#[derive(Clone)]
enum Link {
    Connecting,
    Ready(Arc<Fleet>),
    Failed(String),
}

pub async fn run(mut choice: FleetChoice) -> anyhow::Result<()> {
    choice.is_kept = true;
    leave_the_terminal_alone();
    query::limit_memory(tools::QUERY_LIMITS.memory_mib)?;
    let link = watch::Sender::new(Link::Connecting);
    let wants_a_retry = Arc::new(Notify::new());
    let server = Server {
        link: link.subscribe(),
        wants_a_retry: wants_a_retry.clone(),
    };
    let serve = async {
        match server.serve(rmcp::transport::stdio()).await {
            Ok(running) => Ok(running.waiting().await.map(drop)?),
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(error) => Err(error).context("the client does not speak the Model Context Protocol"),
        }
    };
    tokio::select! {
        outcome = Box::pin(serve) => outcome,
        outcome = interruption()? => outcome,
        never = Box::pin(stay_connected(&choice, &link, &wants_a_retry)) => match never {},
    }
}

/// A failure does not end the server, since a person may log in or connect a VPN meanwhile.
async fn stay_connected(choice: &FleetChoice, link: &watch::Sender<Link>, wants_a_retry: &Notify) -> Infallible {
    loop {
        let offer = async |connect::Fleet {
                               client, scope, options, ..
                           }| {
            link.send_replace(Link::Ready(Arc::new(Fleet {
                client: client.without_credentials(),
                scope,
                options,
            })));
            std::future::pending::<anyhow::Result<Infallible>>().await
        };
        let Err(error) = connect::with(choice, None, offer).await;
        let failure = describe(error.as_ref());
        seedlet::stderr::say(format!("seedlet: {failure}"));
        let next_call = wants_a_retry.notified();
        link.send_replace(Link::Failed(failure));
        next_call.await;
    }
}

impl Server {
    async fn fleet(&self) -> anyhow::Result<Arc<Fleet>> {
        let mut link = self.link.clone();
        if let Link::Ready(fleet) = &*link.borrow_and_update() {
            return Ok(fleet.clone());
        }
        self.wants_a_retry.notify_waiters();
        link.changed().await?;
        match &*link.borrow() {
            Link::Ready(fleet) => Ok(fleet.clone()),
            Link::Failed(why) => Err(anyhow!(
                "{why}. The person who runs seedlet has to mend that; then call again"
            )),
            Link::Connecting => Err(anyhow!("seedlet is still connecting; call again")),
        }
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("seedlet", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(tools::all()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let answer = async {
            let call = tools::Call::parse(&request.name, request.arguments.unwrap_or_default())?;
            Box::pin(call.answer(&*self.fleet().await?)).await
        };
        let result = match context.ct.run_until_cancelled(answer).await {
            Some(Ok(reply)) => CallToolResult::success(vec![ContentBlock::text(reply.render())]),
            Some(Err(error)) => CallToolResult::error(vec![ContentBlock::text(reply::failure(&error))]),
            None => return Err(ErrorData::internal_error("the call was cancelled", None)),
        };
        Ok(result.into())
    }
}
