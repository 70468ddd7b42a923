"""Icechunk repositories as Icechunk's own Python package sees them."""

import icechunk
import xarray as xr

from support.servers import KEY_ID, SECRET
from support.steps import read_steps

# It warns of its local back end each time that it opens one.
icechunk.set_logs_filter("error")


class Repository:
    """The repository at `name`, in a folder or in a `bucket`. It need not exist, and is opened anew for each look."""

    def __init__(self, folder, name="repo", bucket=None):
        self.path, self.name, self.bucket = folder / name, name, bucket
        self.location = f"{bucket.url}/{name}" if bucket else str(self.path)

    def storage(self):
        if not self.bucket:
            return icechunk.local_filesystem_storage(self.location)
        server = {"endpoint_url": self.bucket.endpoint, "allow_http": True, "force_path_style": True}
        login = {"access_key_id": KEY_ID, "secret_access_key": SECRET, "region": "us-east-1"}
        return icechunk.s3_storage(bucket=self.bucket.name, prefix=self.name, **server, **login)

    def open(self):
        return icechunk.Repository.open(self.storage())

    def create(self, source, spec_version=None, config=None, **options):
        """Makes it with xarray alone, from a NetCDF file."""
        created = icechunk.Repository.create(self.storage(), config, spec_version=spec_version)
        session = created.writable_session("main")
        xr.load_dataset(source, decode_times=False).to_zarr(session.store, consolidated=False, **options)
        return session.commit("by xarray")

    def store(self, **version):
        return self.open().readonly_session(**(version or {"branch": "main"})).store

    def history(self, branch="main"):
        """The commits, oldest first, without the empty one that every repository starts with."""
        return list(self.open().ancestry(branch=branch))[-2::-1]

    def steps(self, **version):
        return read_steps(self.store(**version), consolidated=False)

    def keys(self):
        if self.bucket:
            return set(self.bucket.keys(self.name))
        return {str(it.relative_to(self.path)) for it in self.path.rglob("*") if it.is_file()}

    def chunk_files(self):
        return {key for key in self.keys() if key.startswith("chunks/")}

    def work(self):
        """What is left of leases, records, journals and half-written files."""
        return {key for key in self.keys() if ".zarrsmith" in key and not key.startswith(".zarrsmith-sidecars/")}
