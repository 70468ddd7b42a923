//! Keeps local paths and secrets out of notes and reasons, which a store publishes in its attributes.

use std::path::Path;

/// A file's name without its folders, and without the credentials and the query of a URL.
pub fn file_name(path: &Path) -> String {
    last_part(&path.to_string_lossy()).to_owned()
}

/// A message of HDF5 with only the last part of each path. HDF5 puts them in single quotes.
pub fn without_folders(message: &str) -> String {
    message.split('\'').map(last_part).collect::<Vec<_>>().join("'")
}

fn last_part(path: &str) -> &str {
    let is_url = path.contains("://");
    let path = path.split(|it| it == '?' || (is_url && it == '#')).next().unwrap_or_default();
    // Files that were written on Windows have its separator in their links.
    let path = path.trim_end_matches(['/', '\\']);
    path.rsplit(|it| it == '/' || it == '\\' || (is_url && it == '@')).next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_name_of_a_file_is_left() {
        for path in
            ["/home/ann/a.h5", "../a.h5", r"C:\Users\ann\a.h5", "https://ann:secret@host/a.h5?sig=x/y"]
        {
            assert_eq!(file_name(path.as_ref()), "a.h5");
        }
        assert_eq!(file_name("s3://key:secret@bucket".as_ref()), "bucket");
        assert_eq!(
            without_folders("can't open: name = '/home/ann/a.h5', message = 'Permission denied'"),
            "can't open: name = 'a.h5', message = 'Permission denied'"
        );
    }
}
