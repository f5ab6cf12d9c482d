//! Which files a host's tool call is about to change.

use crate::wire::json::Value;

/// The tools of Claude Code, Codex, Gemini CLI and opencode that write files, in lower case.
const EDITING_TOOLS: [&str; 8] = [
    "edit",
    "multiedit",
    "notebookedit",
    "write",
    "write_file",
    "replace",
    "apply_patch",
    "patch",
];

/// What starts the lines of a patch that name a file.
const PATCH_HEADINGS: [&str; 4] = [
    "*** Add File:",
    "*** Update File:",
    "*** Delete File:",
    "*** Move to:",
];

/// The paths as the model wrote them. A shell command's are not known.
pub fn files(tool: &str, input: Value<'_>) -> Vec<String> {
    if !EDITING_TOOLS.contains(&&*tool.to_lowercase()) {
        return Vec::new();
    }
    let named = input.fields(["file_path", "filePath", "notebook_path"]);
    let mut files: Vec<_> = named.into_iter().filter_map(Value::lossy).collect();
    for patch in input
        .fields(["command", "patchText"])
        .into_iter()
        .filter_map(Value::lossy)
    {
        files.extend(patch.lines().filter_map(|line| {
            let path = PATCH_HEADINGS
                .iter()
                .find_map(|it| line.trim_start().strip_prefix(it))?;
            Some(path.trim().to_owned())
        }));
    }
    files
}
