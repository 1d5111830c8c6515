//! Building a repository's image, with the engine's own builder. BuildKit would need a client for its sessions.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io::{Cursor, Seek, Write};
use std::path::Path;

use async_trait::async_trait;
use bollard::query_parameters::BuildImageOptionsBuilder;
use dsh_backend::Progress;
use dsh_backend::images::{Build, ImageFacts, Images};
use dsh_base::files::About;
use dsh_base::{Fault, Result, ids, text};
use dsh_data::DataDir;
use dsh_protocol::CERTIFICATE_VARIABLES;
use futures_util::StreamExt;
use serde_json::json;
use tokio::io::AsyncRead;
use tokio_util::io::ReaderStream;

use crate::engine::{Engine, reason};
use crate::images::archive;

/// The repositories of the images that dsh builds, and of those that it makes from a set-up.
pub const BUILT: &str = "dsh-built";
pub const SET_UP: &str = "dsh-setup";

const DOCKERFILE: &str = ".dsh.Dockerfile";
const CERTIFICATES: &str = "usr/local/share/ca-certificates/dsh-host.crt";

/// How many of a failed build's last lines its error shows.
const SHOWN_LINES: usize = 12;
const BUFFER: usize = 256 << 10;

#[async_trait]
impl Images for Engine {
    async fn inspect(&self, image: &str) -> Result<Option<ImageFacts>> {
        let Some(found) = self.find_image(image).await? else { return Ok(None) };
        let config = found.config.unwrap_or_default();
        let variable =
            |pair: &String| pair.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned()));
        Ok(Some(ImageFacts {
            id: found.id.unwrap_or_default(),
            user: config.user.filter(|user| !user.is_empty()),
            entrypoint: config.entrypoint.filter(|words| *words != [""]).unwrap_or_default(),
            variables: config.env.iter().flatten().filter_map(variable).collect(),
            labels: config.labels.into_iter().flatten().collect(),
        }))
    }

    async fn get(&self, data: &DataDir, image: &str, progress: Progress<'_>) -> Result<ImageFacts> {
        if let Some(facts) = self.inspect(image).await? {
            return Ok(facts);
        }
        self.ensure_image(data, image, progress).await?;
        self.inspect(image)
            .await?
            .ok_or_else(|| Fault::not_found(format!("The image {image} is gone. Try again.")))
    }

    async fn build(&self, data: &DataDir, build: Build, progress: Progress<'_>) -> Result<String> {
        let Build { mut dockerfile, mut context, mut arguments, target } = build;
        // The engine has the host's.
        let architecture = match std::env::consts::ARCH {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            other => other,
        };
        dockerfile.set_platform(architecture, &mut arguments);
        let certificates = dsh_machine::trusted_certificates();
        let trust = format!("{BUILT}:certificates-{}", &ids::digest(certificates.as_bytes())[..12]);
        // An argument is a variable for the steps that follow, and is not kept in the image.
        let variables = CERTIFICATE_VARIABLES.map(|name| format!("{name}=/{CERTIFICATES}")).join(" ");
        let preamble = if certificates.is_empty() {
            String::new()
        } else {
            format!("COPY --from={trust} / /\nARG {variables}\n")
        };
        let text = dockerfile.for_classic_builder(&preamble).map_err(|what| {
            Fault::unsupported(format!(
                "The Dockerfile has {}, which needs BuildKit. Build it with `docker build -t NAME`, and pass --image NAME.",
                text::glimpse(&what)
            ))
        })?;
        // Here they are pulled with the person's logins, which the builder never gets.
        let mut bases = Vec::new();
        for base in dockerfile.bases(&arguments, target.as_deref()) {
            bases.push(self.get(data, &base, progress).await?.id);
        }
        let key = ids::digest(json!([text, context.digest, arguments, target, bases]).to_string().as_bytes());
        let tag = format!("{BUILT}:{}-{}", data.id(), &key[..16]);
        if self.has_image(&tag).await? {
            return Ok(tag);
        }

        let failed = |why| Fault::failed(format!("The build failed{why}"));
        if !preamble.is_empty() && !self.has_image(&trust).await? {
            let for_apt = format!("Acquire::https::CaInfo \"/{CERTIFICATES}\";\n");
            let files = [
                ("Dockerfile".to_owned(), "FROM scratch\nCOPY root /\n"),
                (format!("root/{CERTIFICATES}"), certificates),
                ("root/etc/apt/apt.conf.d/50dsh-certificates".to_owned(), &for_apt),
            ];
            let body =
                Cursor::new(archive(files.iter().map(|(name, text)| (Path::new(name), text.as_bytes())))?);
            self.run_build(data, BuildImageOptionsBuilder::new().t(&trust), BTreeMap::new(), body, &|_| ())
                .await
                .map_err(failed)?;
        }
        // The engine takes these two out of the context again, since the second names them.
        let ignored = format!("{DOCKERFILE}\n.dockerignore\n");
        let end = archive([
            (Path::new(DOCKERFILE), text.as_bytes()),
            (Path::new(".dockerignore"), ignored.as_bytes()),
        ])?;
        context.archive.write_all(&end).and_then(|()| context.archive.rewind()).about("The build's files")?;
        let body = tokio::fs::File::from_std(context.archive);
        let options = BuildImageOptionsBuilder::new()
            .t(&tag)
            .dockerfile(DOCKERFILE)
            .target(&target.unwrap_or_default());
        self.run_build(data, options, arguments, body, progress).await.map_err(failed).map(|()| tag)
    }

    async fn ids(&self) -> Result<String> {
        Ok(crate::quirks::user(self.info().await?))
    }
}

impl Engine {
    /// Through the host's proxy. Its error completes a sentence that ends in "failed".
    pub(crate) async fn run_build(
        &self,
        data: &DataDir,
        options: BuildImageOptionsBuilder,
        arguments: BTreeMap<String, String>,
        context: impl AsyncRead + Send + 'static,
        progress: Progress<'_>,
    ) -> Result<(), String> {
        let proxy = self.proxy_for_build(data).await.map_err(|fault| format!(". {fault}"))?;
        let arguments: HashMap<_, _> = proxy.arguments.clone().into_iter().chain(arguments).collect();
        let api = self.api.clone().with_timeout(crate::disk::PATIENCE);
        let context = bollard::body_try_stream(ReaderStream::with_capacity(context, BUFFER));
        let mut steps = api.build_image(
            options.buildargs(&arguments).rm(true).forcerm(true).build(),
            None,
            Some(context),
        );
        let mut step = String::new();
        let mut last_lines = VecDeque::new();
        while let Some(part) = steps.next().await {
            let part = part.map_err(|error| {
                let log: String = last_lines.iter().map(|line| format!("\n  {line}")).collect();
                format!("{step}: {}.{log}", text::abridge(&reason(&error), 300))
            })?;
            let printed = part.stream.unwrap_or_default().replace("\x1b[91m", "").replace("\x1b[0m", "");
            for line in printed.lines().map(str::trim).filter(|line| !is_noise(line)) {
                progress(line);
                match line.strip_prefix("Step ").and_then(|rest| rest.split_once(" : ")) {
                    Some((_, instruction)) => {
                        step = format!(" at `{}`", text::glimpse(instruction));
                        last_lines.clear();
                    }
                    None => last_lines.push_back(text::abridge(line, 500).into_owned()),
                }
                last_lines.drain(..last_lines.len().saturating_sub(SHOWN_LINES));
            }
        }
        Ok(())
    }
}

/// The builder's book-keeping, and dsh's own steps.
fn is_noise(line: &str) -> bool {
    let is_own =
        line.starts_with("Step ") && (line.contains(CERTIFICATES) || line.contains(":certificates-"));
    is_own
        || line.is_empty()
        || ["--->", "Removing intermediate", "Successfully built", "Successfully tagged"]
            .iter()
            .any(|start| line.starts_with(start))
}
