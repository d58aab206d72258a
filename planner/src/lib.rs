//! Pure decisions about pools and VM sizes.
