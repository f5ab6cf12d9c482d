//! Values as they cross to and from JavaScript.

use std::collections::HashMap;

use napi::Status;
use napi::bindgen_prelude::{Function, ToNapiValue, Utf16String};
use napi::threadsafe_function::{ThreadsafeFunction, ThreadsafeFunctionCallMode};
use napi_derive::napi;

use crate::address::target::Address;
use crate::error::Error;
use crate::os::environment::Environment;
use crate::wire::Text;
use crate::wire::write::{ToJson, object};

/// An `Err` is thrown as an `Error` with a `code`. napi knows this type by its name.
pub type Result<T> = napi::Result<T, &'static str>;

impl From<Error> for napi::Error<&'static str> {
    fn from(error: Error) -> Self {
        Self::new(error.code.name(), error)
    }
}

/// For errors that travel as data.
pub fn error_json(error: &Error) -> impl ToJson {
    object(|fields| {
        fields
            .add("code", error.code.name())
            .add("message", &error.message);
    })
}

/// A napi `String` would turn an unpaired surrogate into U+FFFD.
pub fn text(string: Utf16String) -> Text<'static> {
    Text::from_utf16(&string)
}

pub fn js_string(text: &Text<'_>) -> Utf16String {
    text.to_utf16().into()
}

pub fn environment(variables: HashMap<String, String>) -> Environment {
    variables.into_iter().collect()
}

/// A function that any thread can call. It keeps the process alive until it is dropped.
pub fn callback<T: ToNapiValue + Send + 'static>(
    function: &Function<'_, T, ()>,
) -> Result<impl Fn(T) + Send + use<T>> {
    let built = function.build_threadsafe_function::<T>().build();
    let function: ThreadsafeFunction<T, (), T, Status, false> =
        built.map_err(|error| napi::Error::new("EIO", error))?;
    Ok(move |value| _ = function.call(value, ThreadsafeFunctionCallMode::NonBlocking))
}

#[napi(object, object_to_js = false)]
pub struct JsAddress {
    pub id: Utf16String,
    pub name: Option<Utf16String>,
}

impl From<JsAddress> for Address {
    fn from(address: JsAddress) -> Self {
        Self {
            id: text(address.id),
            name: address.name.map(text),
        }
    }
}
