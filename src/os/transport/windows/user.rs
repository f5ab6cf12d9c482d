//! Who this process runs as.

use std::os::windows::io::{AsRawHandle as _, FromRawHandle as _, OwnedHandle};
use std::{io, ptr};

use widestring::U16CStr;
use windows_sys::Win32::Foundation::LocalFree;
use windows_sys::Win32::Security::Authorization::ConvertSidToStringSidW;
use windows_sys::Win32::Security::{
    GetTokenInformation, SECURITY_MAX_SID_SIZE, TOKEN_QUERY, TOKEN_USER, TokenUser,
};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, OpenProcessToken};

/// A `TOKEN_USER` and room for the SID that it points to.
#[repr(C)]
struct UserBuffer(TOKEN_USER, [u8; SECURITY_MAX_SID_SIZE as usize]);

/// The user's security identifier, as `S-1-…`.
pub fn sid() -> io::Result<String> {
    let check = |succeeded| {
        if succeeded == 0 {
            Err(io::Error::last_os_error())
        } else {
            Ok(())
        }
    };
    let mut token = ptr::null_mut();
    // SAFETY: on success, `token` is a new handle that nothing else owns.
    let token = unsafe {
        check(OpenProcessToken(
            GetCurrentProcess(),
            TOKEN_QUERY,
            &mut token,
        ))?;
        OwnedHandle::from_raw_handle(token)
    };
    let mut buffer = UserBuffer(TOKEN_USER::default(), [0; _]);
    let size = size_of::<UserBuffer>() as u32;
    let mut written = 0;
    let mut text = ptr::null_mut();
    // SAFETY: `buffer` has `size` bytes and does not move while the SID in it is read. On success, `text` is a
    // terminated string that is ours to free.
    unsafe {
        check(GetTokenInformation(
            token.as_raw_handle(),
            TokenUser,
            (&raw mut buffer).cast(),
            size,
            &mut written,
        ))?;
        check(ConvertSidToStringSidW(buffer.0.User.Sid, &mut text))?;
        let sid = U16CStr::from_ptr_str(text).to_string_lossy();
        LocalFree(text.cast());
        Ok(sid)
    }
}
