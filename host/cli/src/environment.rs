//! The options with which `dsh create` and `dsh rebuild` take a repository's own environment.

use std::path::{Path, PathBuf};

use dsh_base::files::About;
use dsh_base::{Fault, Result};
use dsh_data::DataDir;
use dsh_environment::{Kind, Origin, Plan, Request, Terms};
use dsh_merge::Rules;
use dsh_project::{Project, Source};
use dsh_settings::{BackendKind, Config};

use crate::console::{self, Spinner, confirm, say};

#[derive(clap::Args)]
#[command(next_help_heading = "The repository's environment")]
pub struct Environment {
    /// Apply a devcontainer.json [default: the repository's]
    #[arg(long, value_name = "FILE", num_args = 0..=1, group = "source_of_environment")]
    devcontainer: Option<Option<PathBuf>>,
    /// Run a Compose file's services [default: the repository's]
    #[arg(long, value_name = "FILE", num_args = 0..=1, group = "source_of_environment")]
    compose: Option<Option<PathBuf>>,
    /// Build the image from a Dockerfile [default: the repository's]
    #[arg(long, value_name = "FILE", num_args = 0..=1, group = "source_of_environment")]
    dockerfile: Option<Option<PathBuf>>,
    /// The Compose service that becomes the sandbox [default: the first that mounts the repository]
    #[arg(long, value_name = "NAME", requires = "compose")]
    service: Option<String>,
    /// The folder in the repository that a Dockerfile builds from [default: its top]
    #[arg(long, value_name = "DIR", requires = "dockerfile")]
    context: Option<PathBuf>,
    /// An argument for the build. Repeat it for more
    #[arg(long, value_name = "NAME=VALUE", requires = "source_of_environment")]
    build_arg: Vec<String>,
    /// The stage to build
    #[arg(long, value_name = "STAGE", requires = "source_of_environment")]
    target: Option<String>,
    /// Let in something that was left out, by the word that its warning gives. Repeat it for more
    #[arg(long, value_name = "WHAT", requires = "source_of_environment")]
    allow: Vec<String>,
    /// A command to run once, whose result is kept. Repeat it for more
    #[arg(long, value_name = "COMMAND")]
    setup: Vec<String>,
}

impl Environment {
    /// The option that needs a backend with images, if one is given.
    pub fn flag(&self) -> Option<&'static str> {
        self.named().map(|(kind, _)| kind.flag()).or((!self.setup.is_empty()).then_some("--setup"))
    }

    fn named(&self) -> Option<(Kind, Option<&PathBuf>)> {
        let all = [
            (Kind::Devcontainer, &self.devcontainer),
            (Kind::Compose, &self.compose),
            (Kind::Dockerfile, &self.dockerfile),
        ];
        all.into_iter().find_map(|(kind, file)| Some((kind, file.as_ref()?.as_ref())))
    }

    /// `folder` is the project's repository, if it has one. What is not given again stays as in the `former` request,
    /// but for what was allowed, since the files may have changed.
    pub fn request(&self, folder: Option<&Path>, former: Option<&Request>) -> Result<Option<Request>> {
        let Some((kind, file)) = self.named() else { return Ok(None) };
        let folder = folder.map(dsh_project::resolve);
        let former = former.filter(|former| former.kind == kind);
        let mut request = match (file, former) {
            (None, Some(former)) => former.clone(),
            (None, None) => {
                let missing = || {
                    Fault::invalid(format!(
                        "{} needs a file, or a --copy or --workspace to look in.",
                        kind.flag()
                    ))
                };
                Request::new(kind, folder.ok_or_else(missing)?, None)
            }
            (Some(file), _) => locate(kind, file, folder)?,
        };
        let argument = |text: &String| match text.split_once('=') {
            Some((name, value)) => Ok((name.to_owned(), value.to_owned())),
            None => std::env::var(text)
                .map(|value| (text.clone(), value))
                .map_err(|_| Fault::invalid(format!("--build-arg {text} needs =VALUE."))),
        };
        request.arguments.extend(self.build_arg.iter().map(argument).collect::<Result<Vec<_>>>()?);
        request.target = self.target.clone().or(request.target);
        request.service = self.service.clone().or(request.service);
        let context = self.context.as_ref().map(|it| {
            if request.repository.join(it).is_dir() { it.clone() } else { dsh_project::resolve(it) }
        });
        request.context = context.or(request.context);
        request.allowed = self.allow.iter().cloned().collect();
        Ok(Some(request))
    }

    /// Puts the operator's own commands after any that the settings have.
    pub fn add_setup(&self, settings: &mut toml::Table) {
        if !self.setup.is_empty() {
            let earlier = settings.get("setup").and_then(toml::Value::as_array).cloned().unwrap_or_default();
            settings.insert(
                "setup".to_owned(),
                Vec::from_iter(earlier.into_iter().chain(self.setup.iter().map(|it| it.as_str().into())))
                    .into(),
            );
        }
    }
}

/// A path starts at the present folder, or else at the repository. One outside the repository has its own.
fn locate(kind: Kind, file: &Path, folder: Option<PathBuf>) -> Result<Request> {
    let inside = folder.as_ref().map(|folder| folder.join(file)).filter(|it| it.symlink_metadata().is_ok());
    let given =
        std::path::absolute(inside.as_deref().filter(|_| file.symlink_metadata().is_err()).unwrap_or(file))
            .about(file)?;
    given.symlink_metadata().about(file)?;
    // Symlinks within the repository are for its reader to judge.
    let top = given.ancestors().filter(|it| Some(dsh_project::resolve(it)) == folder).last();
    if let Some((folder, rest)) = folder.clone().zip(top.and_then(|top| given.strip_prefix(top).ok())) {
        return Ok(Request::new(kind, folder.clone(), Some(folder.join(rest))));
    }
    let file = if given.is_dir() {
        dsh_project::resolve(&given)
    } else {
        dsh_project::resolve(&given.with_file_name("")).join(given.file_name().unwrap_or_default())
    };
    let own = match file.ancestors().take(3).find(|it| it.ends_with(".devcontainer")).and_then(Path::parent) {
        Some(above) => above.to_owned(),
        None if file.is_dir() => file.clone(),
        None => file.with_file_name(""),
    };
    Ok(Request::new(
        kind,
        folder.filter(|_| kind == Kind::Dockerfile && !file.is_dir()).unwrap_or(own),
        Some(file),
    ))
}

/// Reads the files and shows what they would do, since an agent may have written them.
pub async fn show(request: &Request, source: Option<&Source>, data: &DataDir, yes: bool) -> Result<Plan> {
    let rules = || Rules::new(source, Config::load(data)?.checkpoints);
    if let Some(script) = Plan::initialize_command(request, rules()?)? {
        say(format_args!("initializeCommand = {}", toml::Value::from(script.as_str())));
        confirm("Run that on this machine?", yes)?;
        let mut shell = std::process::Command::new("sh");
        if !shell.args(["-c", &script]).current_dir(&request.repository).status().about("sh")?.success() {
            return Err(Fault::failed("initializeCommand failed, so nothing was built."));
        }
    }
    let plan = Plan::read(request, rules()?, source.is_some()).await?;
    plan.builds().iter().for_each(say);
    show_terms(&plan.terms(), &Terms::default());
    Ok(plan)
}

pub async fn build(plan: Plan, request: Request, backend: BackendKind, data: &DataDir) -> Result<Origin> {
    let shown = plan.terms();
    let images = dsh_backend::get(backend).images().await?;
    let spinner = Spinner::new();
    let built = plan.carry_out(request, images.as_deref(), data, &|line| spinner.show(line)).await?;
    drop(spinner);
    show_terms(&built.terms, &shown);
    Ok(built.origin)
}

/// Those that are new.
fn show_terms(terms: &Terms, shown: &Terms) {
    let lines = |terms: &Terms| -> Vec<String> {
        let of = |(key, value): (String, toml::Value)| match value {
            toml::Value::Table(table) => {
                table.iter().map(|(name, value)| format!("Set {key}.{name} = {value}")).collect()
            }
            toml::Value::Array(steps) if key == "setup" => {
                steps.iter().map(|step| format!("Run once: {step}")).collect()
            }
            value => vec![format!("Set {key} = {value}")],
        };
        terms.settings().into_iter().flat_map(of).collect()
    };
    let known = lines(shown);
    lines(terms).iter().filter(|line| !known.contains(line)).for_each(say);
    let left_out = terms.left_out.iter().filter(|what| !shown.left_out.contains(what));
    left_out.for_each(|what| console::warn(format_args!("it is applied without {what}.")));
}

/// Gets the project's images and runs its set-up, where the person can watch.
pub async fn prepare(project: &Project, afresh: bool) -> Result<()> {
    let spinner = Spinner::new();
    let progress = |line: &str| spinner.show(line);
    dsh_backend::open(project).await?.fetch(&progress).await?;
    dsh_keeper::setup::prepare(project, afresh, &progress).await
}

/// For a project that was made with none of these options.
pub fn suggest(project: &Project, folder: &Path) {
    for (kind, file) in
        dsh_environment::found_in(folder).into_iter().filter(|_| project.record.backend.has_images)
    {
        let named = if file.iter().count() > 2 {
            format!(" {}", dsh_base::text::shell_word(&file.to_string_lossy()))
        } else {
            String::new()
        };
        say(format_args!(
            "Found {}. To use it: dsh rebuild {} {}{named}",
            file.display(),
            project.name,
            kind.flag()
        ));
    }
}
