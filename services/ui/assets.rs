//! The page's files, which are part of the binary.

use axum::response::{IntoResponse, Response};
use http::{StatusCode, Uri, header::CONTENT_TYPE};

macro_rules! files {
    ($($path:literal,)*) => {
        &[$(($path, include_str!(concat!("assets/", $path))),)*]
    };
}

const FILES: &[(&str, &str)] = files![
    "api.js",
    "dom.js",
    "format.js",
    "function/charts.js",
    "function/form.js",
    "function/function.css",
    "function/requests.js",
    "function/tables.js",
    "function/timeline.js",
    "function/view.js",
    "icon.svg",
    "index.html",
    "location.js",
    "main.js",
    "overview.js",
    "page.css",
    "parts.js",
    "theme.css",
    "vendor/uplot-1.6.32/uPlot.esm.js",
    "vendor/uplot-1.6.32/uPlot.min.css",
];

pub(super) async fn serve(uri: Uri) -> Response {
    let wanted = Some(uri.path().trim_start_matches('/')).filter(|path| !path.is_empty()).unwrap_or("index.html");
    let Some((path, content)) = FILES.iter().find(|(path, _)| *path == wanted) else {
        return (StatusCode::NOT_FOUND, "there is no such file").into_response();
    };
    let content_type = match path.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    ([(CONTENT_TYPE, content_type)], *content).into_response()
}
