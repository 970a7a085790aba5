//! Who may read what on the admin port.

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::setup::*;

async fn code(seedlet: &TestDaemon, host: &str, path: &str) -> Result<String> {
    let mut stream = tokio::net::TcpStream::connect(seedlet.admin.address).await?;
    let request = format!("GET {path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n");
    stream.write_all(request.as_bytes()).await?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await?;
    Ok(answer.split(' ').nth(1).context("no status")?.into())
}

#[tokio::test]
async fn on_loopback_only_loopback_names_are_answered() -> Result<()> {
    let seedlet = TestDaemon::new("sources = [{ kind = 'kubeconfig', path = 'none' }]")?
        .started()
        .await?;
    for path in ["/status", "/", "/metrics"] {
        for host in ["rebound.example", "localhost.rebound.example:2790", "127.0.0.1.example"] {
            assert_eq!(code(&seedlet, host, path).await?, "403", "{host}{path}");
        }
        for host in ["localhost:8080", "LOCALHOST", "127.0.0.1:2790", "[::1]:2790"] {
            assert_eq!(code(&seedlet, host, path).await?, "200", "{host}{path}");
        }
    }
    Ok(())
}
