//! The rules for the administrator of a Windows VM.

use serde_json::Value;

use crate::{
    error::{ArmError, ArmResult},
    json::Json,
    schema::missing,
};

const BANNED_PASSWORDS: &str =
    "abc@123 iloveyou! P@$$w0rd P@ssw0rd P@ssword123 Pa$$word pass@word1 Password! Password1 Password22";

pub fn check_administrator(os: &Value) -> ArmResult<()> {
    let user = os["adminUsername"].text();
    if user.chars().count() > 20 || user.ends_with('.') {
        let message = "A Windows user name has up to 20 characters, and does not end with '.'.";
        return Err(ArmError::invalid_parameter("adminUsername", message));
    }
    let password = os["adminPassword"].as_str().ok_or_else(|| missing("osProfile.adminPassword"))?;
    let classes: [fn(char) -> bool; 4] =
        [char::is_lowercase, char::is_uppercase, char::is_numeric, |letter| !letter.is_alphanumeric()];
    let is_valid = (8..=123).contains(&password.chars().count())
        && classes.into_iter().filter(|class| password.contains(*class)).count() >= 3
        && !BANNED_PASSWORDS.split(' ').any(|banned| banned == password);
    if is_valid {
        return Ok(());
    }
    let message = "The password must have 8 to 123 characters, must not be a well-known one, and needs three of: \
                   a lower-case letter, an upper-case letter, a digit, a special character.";
    Err(ArmError::invalid_parameter("adminPassword", message))
}
