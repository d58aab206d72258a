//! The provider's kinds, with their defaults and validation.
