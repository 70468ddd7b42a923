//! A commit to an Icechunk repository, as text.

use zarrsmith_converter::CommitReport;

/// One line on where the branch stands.
pub fn summary(CommitReport { branch, snapshot, committed }: &CommitReport) -> String {
    match committed {
        true => format!("Committed {snapshot} to {branch}."),
        false => format!("Nothing has changed, so {branch} stays at {snapshot}."),
    }
}
