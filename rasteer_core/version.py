"""The release. The package's metadata, `rasteer --version` and every provenance read it from here."""

VERSION = "0.4.0"
