//! Editing a client's settings file, in JSON or TOML, and nothing else in it.

use std::fs;
use std::path::{Path, PathBuf};

use dsh_base::files::{self, About};
use dsh_base::{Fault, Result, user_files};
use jsonc_parser::cst::{CstInputValue, CstRootNode};
use serde_json::Value;
use toml_edit::{DocumentMut, InlineTable, Item, Table, TableLike};

/// Claude Code keeps its history in the same file.
const MAX_MIB: u64 = 256;

pub struct SettingsFile {
    pub path: PathBuf,
    old: String,
    /// All that it held.
    values: Value,
    tree: Tree,
}

enum Tree {
    Json(CstRootNode),
    Toml(Box<DocumentMut>),
}

impl SettingsFile {
    /// Unless `is_read`, it starts empty.
    pub fn open(path: PathBuf, is_toml: bool, is_read: bool) -> Result<Self> {
        let old = is_read
            .then(|| user_files::read_large(&path, MAX_MIB))
            .transpose()?
            .flatten()
            .unwrap_or_default();
        let (values, tree) = if is_toml {
            let document = old.parse().map_err(|error: toml_edit::TomlError| {
                let line = user_files::line_at(&old, error.span().map_or(0, |span| span.start));
                user_files::mistake(&path, line, error.message().trim())
            })?;
            (toml::from_str(&old).unwrap_or_default(), Tree::Toml(Box::new(document)))
        } else {
            let root = CstRootNode::parse(&old, &user_files::json_options())
                .map_err(|error| user_files::json_mistake(&path, &error))?;
            (root.to_serde_value().unwrap_or_default(), Tree::Json(root))
        };
        Ok(Self { path, old, values, tree })
    }

    /// As it was when the file was opened. Null if it was not there.
    pub fn former(&self, keys: &[&str]) -> &Value {
        keys.iter().fold(&self.values, |value, key| &value[key])
    }

    /// Returns whether that is a change.
    pub fn set(&mut self, keys: &[&str], value: &Value) -> Result<bool> {
        let [tables @ .., last] = keys else { return Ok(false) };
        if self.former(keys) == value {
            return Ok(false);
        }
        let path = &self.path;
        match &mut self.tree {
            Tree::Json(root) => {
                let mut object = root.object_value_or_create().ok_or_else(|| misshapen(path, "the file"))?;
                for key in tables {
                    object = object.object_value_or_create(key).ok_or_else(|| misshapen(path, key))?;
                }
                match object.get(last) {
                    Some(property) => property.set_value(to_json(value)),
                    None => drop(object.append(last, to_json(value))),
                }
            }
            Tree::Toml(document) => {
                let mut table: &mut dyn TableLike = document.as_table_mut();
                let mut is_inline = false;
                for key in tables {
                    let mut new = Table::new();
                    new.set_implicit(true);
                    let item = table.entry(key).or_insert(Item::Table(new));
                    is_inline = item.is_inline_table();
                    table = item.as_table_like_mut().ok_or_else(|| misshapen(path, key))?;
                }
                let mut item = match to_toml(value) {
                    toml_edit::Value::InlineTable(fields) if !is_inline => Item::Table(fields.into_table()),
                    other => other.into(),
                };
                // It keeps its place, and the comments above it.
                if let (Some(new), Some(old)) =
                    (item.as_table_mut(), table.get(last).and_then(Item::as_table))
                {
                    new.set_position(old.position());
                    *new.decor_mut() = old.decor().clone();
                }
                *table.entry(last).or_insert(Item::from(false)) = item;
            }
        }
        Ok(true)
    }

    /// Adds to a list of strings, and returns what it lacked.
    pub fn extend<'a>(&mut self, [table, list]: [&str; 2], items: &[&'a str]) -> Result<Vec<&'a str>> {
        let present = self.former(&[table, list]).as_array().cloned().unwrap_or_default();
        let missing: Vec<&str> =
            items.iter().copied().filter(|item| !present.iter().any(|it| it == item)).collect();
        if let (Tree::Json(root), false) = (&self.tree, missing.is_empty()) {
            let object = root.object_value_or_create().and_then(|top| top.object_value_or_create(table));
            let array = object.ok_or_else(|| misshapen(&self.path, table))?.array_value_or_create(list);
            let array = array.ok_or_else(|| {
                Fault::invalid(format!(
                    "In {}, {table}.{list} is not a list. Nothing was changed.",
                    self.path.display()
                ))
            })?;
            missing.iter().for_each(|item| drop(array.append((*item).into())));
        }
        Ok(missing)
    }

    pub fn text(&self) -> String {
        match &self.tree {
            Tree::Json(root) => root.to_string(),
            Tree::Toml(document) if self.old.contains("\r\n") => {
                document.to_string().replace("\r\n", "\n").replace('\n', "\r\n")
            }
            Tree::Toml(document) => document.to_string(),
        }
    }

    /// The file may be a link into someone's dotfiles, and may hold credentials, so it keeps its place and its mode.
    pub fn save(&self) -> Result<()> {
        let text = self.text();
        if text == self.old {
            return Ok(());
        }
        let path =
            &self.path.canonicalize().or_else(|_| std::path::absolute(&self.path)).about(&self.path)?;
        let mode = path.metadata().map(|old| old.permissions()).ok();
        fs::create_dir_all(path.parent().unwrap_or(path)).about(path)?;
        files::replace(path, text.as_bytes())?;
        mode.map_or(Ok(()), |mode| fs::set_permissions(path, mode).about(path))
    }
}

fn to_json(value: &Value) -> CstInputValue {
    match value {
        Value::Object(fields) => {
            CstInputValue::Object(fields.iter().map(|(key, it)| (key.clone(), to_json(it))).collect())
        }
        Value::Array(items) => CstInputValue::Array(items.iter().map(to_json).collect()),
        Value::Bool(flag) => (*flag).into(),
        other => other.as_str().unwrap_or_default().into(),
    }
}

fn to_toml(value: &Value) -> toml_edit::Value {
    match value {
        Value::Object(fields) => {
            fields.iter().map(|(key, it)| (key, to_toml(it))).collect::<InlineTable>().into()
        }
        Value::Array(items) => items.iter().map(to_toml).collect(),
        Value::Bool(flag) => (*flag).into(),
        other => other.as_str().unwrap_or_default().into(),
    }
}

fn misshapen(path: &Path, what: &str) -> Fault {
    Fault::invalid(format!("In {}, {what} is not a table of settings. Nothing was changed.", path.display()))
}
