//! The library's public items, from rustdoc's pages. Unlike the source, those include what macros
//! generate; unlike rustdoc's JSON, they need no nightly compiler. Signatures are not compared.

use std::{fs, path::Path};

use crate::version::{Parts, assert_nothing_is_gone};

/// How the HTML ids of a type's own members start.
const MEMBERS: [&str; 6] =
    ["structfield.", "variant.", "method.", "tymethod.", "associatedconstant.", "associatedtype."];

#[test]
fn every_public_rust_item_is_still_there() {
    assert_nothing_is_gone(
        |version| module_items("tokenrotor", &version.rustdoc()),
        &[
            "tokenrotor::api::annotation::constant.REVISION",
            "tokenrotor::api::struct.TokenRotation structfield.status",
            "tokenrotor::api::struct.RemoteClusterSpec structfield.hub",
            "tokenrotor::api::enum.Format variant.Flux",
            "tokenrotor::api::struct.Condition associatedconstant.READY",
            "tokenrotor::api::struct.Duration impl FromStr for Duration",
            "tokenrotor::verify::struct.VerifyLayer method.body_limit",
            "tokenrotor::verify::struct.Verifier impl Send for Verifier",
        ],
    );
}

fn module_items(module: &str, directory: &Path) -> Parts {
    let mut parts = Parts::new();
    for path in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
        let item = format!("{module}::{}", path.file_stem().unwrap().display());
        if path.is_dir() {
            parts.extend(module_items(&item, &path));
        } else if path.extension().is_some_and(|extension| extension == "html") {
            let page = fs::read_to_string(path).unwrap();
            // The path through a private module is only a redirect.
            if !page.contains(r#"http-equiv="refresh""#) {
                parts.extend(members_and_traits(&page).map(|part| format!("{item} {part}")));
                parts.insert(item);
            }
        }
    }
    parts
}

/// A page lists the type's own members, then its traits, then its auto traits such as `Send`, and last
/// the blanket implementations, which depend on other crates.
fn members_and_traits(page: &str) -> impl Iterator<Item = String> {
    let page = before(page, r#" id="blanket-implementations""#);
    let own = before(before(page, r#" id="trait-implementations""#), r#" id="synthetic-implementations""#);
    let ids = own.split(r#" id=""#).map(|rest| before(rest, "\""));
    let members = ids.filter(|id| MEMBERS.iter().any(|start| id.starts_with(start)));
    let headers = page[own.len()..].split(r#"<h3 class="code-header">"#).skip(1);
    let traits = headers.map(|rest| plain_text(before(before(rest, "</h3>"), r#"<div class="where">"#)));
    // A new field can end `Freeze`, which stable Rust cannot name.
    members
        .map(String::from)
        .chain(traits.filter(|header| !header.contains(" !") && !header.contains(" Freeze ")))
}

fn before<'a>(text: &'a str, end: &str) -> &'a str {
    text.split_once(end).map_or(text, |(start, _)| start)
}

fn plain_text(html: &str) -> String {
    let text: String =
        html.split('<').map(|part| part.split_once('>').map_or(part, |(_, text)| text)).collect();
    text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
}
