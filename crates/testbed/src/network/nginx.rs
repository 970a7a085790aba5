use std::process::Command;

use anyhow::Context;

use crate::{Cluster, Port, Process, Scratch, eventually};

/// A real nginx from `PATH` before an API server, with its default buffering. Clients log in with a token.
pub struct Nginx {
    /// Speaks HTTP/1.1 to clients.
    pub http1: Port,
    /// Speaks HTTP/2 to clients, and HTTP/1.0 to the API server, as nginx did by default before 1.29.7.
    pub http2: Port,
    _process: Process,
    _folder: Scratch,
}

impl Nginx {
    /// Starts one.
    pub async fn start(cluster: &Cluster) -> anyhow::Result<Self> {
        let folder = Scratch::new()?;
        let identity = cluster.authority.server()?;
        folder.write("server.crt", identity.certificate)?;
        folder.write("server.key", identity.key)?;
        let http1 = Port::reserve()?;
        let http2 = Port::reserve()?;
        let user = if rustix::process::geteuid().is_root() {
            "user root;"
        } else {
            ""
        };
        let folders =
            ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|name| format!("{name}_temp_path temp;"));
        let config = format!(
            "{user} daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
            http {{
                access_log off; {folders}
                ssl_certificate server.crt; ssl_certificate_key server.key;
                server {{ listen {first} ssl; location / {{ proxy_pass https://{server}; }} }}
                server {{ listen {second} ssl http2; location / {{ proxy_http_version 1.0; proxy_pass https://{server}; }} }}
            }}",
            folders = folders.concat(),
            first = http1.address,
            second = http2.address,
            server = cluster.address(),
        );
        let config = folder.write("nginx.conf", config)?;
        let mut command = Command::new("nginx");
        command
            .args(["-e", "stderr", "-p"])
            .arg(folder.join(""))
            .arg("-c")
            .arg(config);
        let process = Process::spawn(&mut command, folder.join("nginx.log"))?;
        let listens = eventually(async || Ok(tokio::net::TcpStream::connect(http2.address).await?));
        listens.await.with_context(|| process.log())?;
        Ok(Self {
            http1,
            http2,
            _process: process,
            _folder: folder,
        })
    }
}
