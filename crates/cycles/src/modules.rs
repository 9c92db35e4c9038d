//! A crate's modules, with the names that each defines, imports and mentions.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, Item, UseTree};

/// The segments of a path. A module's own path starts below the crate's root.
pub(crate) type Segments = Vec<String>;

/// Bounds the search through imports, which globs can make circular.
const MAX_IMPORT_DEPTH: usize = 6;

#[derive(Default)]
struct Module {
    defined: BTreeSet<String>,
    imports: BTreeMap<String, Segments>,
    globs: Vec<Segments>,
    mentions: BTreeSet<Segments>,
}

#[derive(Default)]
pub(crate) struct Modules(BTreeMap<Segments, Module>);

impl Modules {
    pub(crate) fn read(root_file: &Path) -> Self {
        let mut modules = Self::default();
        modules.add(Vec::new(), &parse(root_file), root_file.parent().unwrap());
        modules
    }

    fn add(&mut self, path: Segments, items: &[Item], directory: &Path) {
        let mut module = Module::default();
        for item in items {
            module.defined.extend(name_of(item));
            match item {
                Item::Mod(child) if is_test(&child.attrs) => {}
                Item::Mod(child) => {
                    let name = child.ident.to_string();
                    let directory = directory.join(&name);
                    let flat = directory.with_extension("rs");
                    let items = match &child.content {
                        Some((_, items)) => items.clone(),
                        None if flat.exists() => parse(&flat),
                        None => parse(&directory.join("mod.rs")),
                    };
                    self.add([&path[..], &[name]].concat(), &items, &directory);
                }
                _ => module.visit_item(item),
            }
        }
        self.0.insert(path, module);
    }

    /// Every path that leads into this crate, as (the module it is in, the path, the module it leads to).
    pub(crate) fn references(&self) -> impl Iterator<Item = (&Segments, &Segments, Segments)> {
        self.0.iter().flat_map(move |(from, module)| {
            module.mentions.iter().filter_map(move |path| Some((from, path, self.resolve(from, path, 0)?)))
        })
    }

    /// The module that `path` names in `scope`, or else the module that defines the item that it names.
    fn resolve(&self, scope: &[String], path: &[String], depth: usize) -> Option<Segments> {
        let Some((first, rest)) = path.split_first() else { return Some(scope.to_vec()) };
        let module = self.0.get(scope).filter(|_| depth < MAX_IMPORT_DEPTH)?;
        let child = [scope, &path[..1]].concat();
        match first.as_str() {
            "crate" => self.resolve(&[], rest, depth),
            "self" => self.resolve(scope, rest, depth),
            "super" => self.resolve(scope.split_last()?.1, rest, depth),
            // An item that a macro defines is invisible here, but the path still says where it is.
            _ if self.0.contains_key(&child) => self.resolve(&child, rest, depth).or(Some(child)),
            _ if module.defined.contains(first) => Some(scope.to_vec()),
            _ => match module.imports.get(first) {
                Some(import) => self.resolve(scope, &[import, rest].concat(), depth + 1),
                None => (module.globs.iter())
                    .find_map(|glob| self.resolve(scope, &[glob, path].concat(), depth + 1)),
            },
        }
    }
}

impl Module {
    fn import(&mut self, prefix: &[String], tree: &UseTree) {
        let below = |ident: &syn::Ident| [prefix, &[ident.to_string()]].concat();
        let (name, path) = match tree {
            UseTree::Path(step) => return self.import(&below(&step.ident), &step.tree),
            UseTree::Group(group) => return group.items.iter().for_each(|tree| self.import(prefix, tree)),
            UseTree::Glob(_) => {
                self.globs.push(prefix.to_vec());
                (None, prefix.to_vec())
            }
            UseTree::Name(leaf) if leaf.ident == "self" => (prefix.last().cloned(), prefix.to_vec()),
            UseTree::Name(leaf) => (Some(leaf.ident.to_string()), below(&leaf.ident)),
            UseTree::Rename(leaf) => (Some(leaf.rename.to_string()), below(&leaf.ident)),
        };
        self.imports.extend(name.map(|name| (name, path.clone())));
        self.mentions.insert(path);
    }

    /// Finds the paths in a macro's arguments, which have no grammar to parse them by.
    fn scan(&mut self, tokens: TokenStream) {
        let mut path = Segments::new();
        let mut colons = 0;
        for token in tokens {
            match token {
                TokenTree::Punct(punct) if punct.as_char() == ':' => colons += 1,
                TokenTree::Ident(ident) => {
                    if std::mem::take(&mut colons) != 2 {
                        path.clear();
                    }
                    path.push(ident.to_string());
                    if path.len() > 1 {
                        self.mentions.insert(path.clone());
                    }
                }
                TokenTree::Group(group) => self.scan(group.stream()),
                _ => path.clear(),
            }
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        if !is_test(&item.attrs) {
            self.import(&[], &item.tree);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.mentions.insert(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.scan(call.tokens.clone());
    }
}

fn parse(file: &Path) -> Vec<Item> {
    let text = fs::read_to_string(file).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
    syn::parse_file(&text).unwrap_or_else(|error| panic!("{}: {error}", file.display())).items
}

fn is_test(attributes: &[Attribute]) -> bool {
    let mut lists = attributes.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    lists.any(|list| list.path.is_ident("cfg") && list.tokens.to_string() == "test")
}

fn name_of(item: &Item) -> Option<String> {
    let ident = match item {
        Item::Const(item) => &item.ident,
        Item::Enum(item) => &item.ident,
        Item::Fn(item) => &item.sig.ident,
        Item::Macro(item) => item.ident.as_ref()?,
        Item::Static(item) => &item.ident,
        Item::Struct(item) => &item.ident,
        Item::Trait(item) => &item.ident,
        Item::Type(item) => &item.ident,
        Item::Union(item) => &item.ident,
        _ => return None,
    };
    Some(ident.to_string())
}
