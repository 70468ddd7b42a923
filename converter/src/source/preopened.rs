//! Sources that the caller has opened itself, such as an xarray dataset.

use std::fmt;
use std::sync::Arc;

use super::Source;

/// Sources that are open already. A request names each by its location.
#[derive(Clone, Default)]
pub struct Preopened(pub Vec<Arc<dyn Source>>);

impl Preopened {
    pub(super) fn get(&self, location: &str) -> Option<Arc<dyn Source>> {
        self.0.iter().find(|it| it.location() == location).cloned()
    }
}

impl fmt::Debug for Preopened {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|it| it.location())).finish()
    }
}
