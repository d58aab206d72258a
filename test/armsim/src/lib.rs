//! A simulator of Azure Resource Manager and Entra ID.
