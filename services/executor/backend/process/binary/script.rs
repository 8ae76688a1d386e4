//! Adapts a script that was written for a pod to the folder that it runs from here.

use std::{io, os::unix::ffi::OsStrExt, path::Path, sync::LazyLock};

use regex::bytes::{Captures, Regex};
use tokio::fs;

/// A longer script is left as it is.
const MAX_SCRIPT_BYTES: u64 = 1 << 20;

/// `/userfunc/` at the start of a path.
static POD_FOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?m)(^|[\s"'`=:(;|&<>])/userfunc/"#).expect("the pattern is valid"));

/// Puts `userfunc` in place of `/userfunc` in the worker's copy of the script. Returns advice to add if the script fails.
pub(super) async fn adapt(script: &Path, userfunc: &Path) -> io::Result<String> {
    if fs::metadata(script).await?.len() > MAX_SCRIPT_BYTES {
        return Ok(String::new());
    }
    let text = fs::read(script).await?;
    let mut advice = String::new();
    if text.split(|byte| *byte == b'\n').next().is_some_and(|line| line.ends_with(b"\r")) {
        advice.push_str("\nThe script has Windows line ends, which a shell cannot read. Save it with LF.");
    }
    if userfunc != Path::new("/userfunc") && POD_FOLDER.is_match(&text) {
        let folder = userfunc.as_os_str().as_bytes();
        // The script's own quoting is unknown, so only a folder that needs none can be written into it.
        let is_plain = folder.iter().all(|byte| byte.is_ascii_alphanumeric() || b"/._-".contains(byte));
        if is_plain && script.starts_with(userfunc) {
            fs::write(script, POD_FOLDER.replace_all(&text, |found: &Captures| [&found[1], folder, b"/"].concat()))
                .await?;
        } else {
            advice.push_str(&format!(
                "\n/userfunc exists only in a pod, and is {} here. This names it in both places: \
                 ${{USERFUNCVOL:-/userfunc}}",
                userfunc.display()
            ));
        }
    }
    Ok(advice)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_a_workers_copy_is_rewritten() {
        let volume = tempfile::tempdir().unwrap();
        let script = volume.path().join("f.sh");
        let text = "cat \"/userfunc/a\" /my/userfunc/b\r\n";
        fs::write(&script, text).await.unwrap();
        let advice = adapt(&script, Path::new("/elsewhere")).await.unwrap();
        assert!(advice.contains("Windows line ends") && advice.ends_with("${USERFUNCVOL:-/userfunc}"), "{advice}");
        assert_eq!(fs::read_to_string(&script).await.unwrap(), text);

        adapt(&script, volume.path()).await.unwrap();
        let expected = format!("cat \"{}/a\" /my/userfunc/b\r\n", volume.path().display());
        assert_eq!(fs::read_to_string(&script).await.unwrap(), expected);
    }
}
