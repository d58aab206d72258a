//! Azure: credentials, the ARM client and one module per resource.
