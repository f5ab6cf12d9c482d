//! Creating the broker's process on Windows.
//!
//! `Command::spawn` hands a child every inheritable handle of the host. A broker that held one of the host's pipes
//! would keep its reader waiting for as long as it ran, and stable Rust has no way to list the handles to pass.

use std::ffi::{OsStr, c_void};
use std::fs::File;
use std::os::windows::ffi::OsStrExt as _;
use std::os::windows::io::{AsRawHandle as _, FromRawHandle as _, OwnedHandle};
use std::os::windows::process::ExitStatusExt as _;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::{io, iter, ptr};

use widestring::U16CString;
use windows_sys::Win32::Foundation::{
    HANDLE, HANDLE_FLAG_INHERIT, SetHandleInformation, WAIT_TIMEOUT,
};
use windows_sys::Win32::System::Threading::{
    CREATE_NEW_PROCESS_GROUP, CREATE_NO_WINDOW, CREATE_UNICODE_ENVIRONMENT, CreateProcessW,
    DeleteProcThreadAttributeList, EXTENDED_STARTUPINFO_PRESENT, GetExitCodeProcess,
    InitializeProcThreadAttributeList, PROC_THREAD_ATTRIBUTE_HANDLE_LIST, PROCESS_INFORMATION,
    STARTF_USESTDHANDLES, STARTUPINFOEXW, UpdateProcThreadAttribute, WaitForSingleObject,
};

/// A started process. Dropping it leaves the process running.
pub struct Child(OwnedHandle);

impl Child {
    pub fn try_wait(&mut self) -> io::Result<Option<ExitStatus>> {
        let process = self.0.as_raw_handle();
        let mut code = 0;
        // SAFETY: the handle is open, and `code` outlives the call.
        unsafe {
            if WaitForSingleObject(process, 0) == WAIT_TIMEOUT {
                return Ok(None);
            }
            check(GetExitCodeProcess(process, &mut code))?;
        }
        Ok(Some(ExitStatus::from_raw(code)))
    }
}

/// Starts `command` with no console window, with only the variables set on it, and with no handle but NUL and `stderr`.
pub fn spawn(command: &mut Command, stderr: File) -> io::Result<Child> {
    let program = wide(find_program(command)?.as_os_str())?;
    let dir = command
        .get_current_dir()
        .map(|dir| wide(dir.as_os_str()))
        .transpose()?;
    let mut line = command_line(command)?;
    let variables = environment_block(command)?;

    let null = File::options().read(true).write(true).open(r"\\.\NUL")?;
    let handles = [null.as_raw_handle(), stderr.as_raw_handle()];
    let mut inherited = HandleList::new(&handles)?;
    let mut startup = STARTUPINFOEXW {
        lpAttributeList: inherited.as_ptr(),
        ..Default::default()
    };
    let info = &mut startup.StartupInfo;
    info.cb = size_of::<STARTUPINFOEXW>() as u32;
    info.dwFlags = STARTF_USESTDHANDLES;
    info.hStdInput = null.as_raw_handle();
    info.hStdOutput = null.as_raw_handle();
    info.hStdError = stderr.as_raw_handle();

    let mut started = PROCESS_INFORMATION::default();
    // SAFETY: every string is terminated, and all that is pointed to outlives the call. On success, both handles in
    // `started` are new and nothing else owns them.
    unsafe {
        check(CreateProcessW(
            program.as_ptr(),
            line.as_mut_ptr(),
            ptr::null(),
            ptr::null(),
            true.into(),
            CREATE_NO_WINDOW
                | CREATE_NEW_PROCESS_GROUP
                | CREATE_UNICODE_ENVIRONMENT
                | EXTENDED_STARTUPINFO_PRESENT,
            variables.as_ptr().cast(),
            dir.as_ref().map_or(ptr::null(), |dir| dir.as_ptr()),
            (&raw const startup).cast(),
            &mut started,
        ))?;
        drop(OwnedHandle::from_raw_handle(started.hThread));
        Ok(Child(OwnedHandle::from_raw_handle(started.hProcess)))
    }
}

/// The attribute list that limits what a child inherits. It points to the handles, so it borrows them.
struct HandleList<'a> {
    buffer: Vec<usize>,
    handles: &'a [HANDLE],
}

impl<'a> HandleList<'a> {
    fn new(handles: &'a [HANDLE]) -> io::Result<Self> {
        let mut size = 0;
        // SAFETY: the first call only reports the size, which the buffer then has. `handles` outlives the list.
        unsafe {
            InitializeProcThreadAttributeList(ptr::null_mut(), 1, 0, &mut size);
            let mut buffer = vec![0_usize; size.div_ceil(size_of::<usize>())];
            check(InitializeProcThreadAttributeList(
                buffer.as_mut_ptr().cast(),
                1,
                0,
                &mut size,
            ))?;
            let mut list = Self { buffer, handles };
            for &handle in handles {
                check(SetHandleInformation(
                    handle,
                    HANDLE_FLAG_INHERIT,
                    HANDLE_FLAG_INHERIT,
                ))?;
            }
            check(UpdateProcThreadAttribute(
                list.as_ptr(),
                0,
                PROC_THREAD_ATTRIBUTE_HANDLE_LIST as usize,
                list.handles.as_ptr().cast(),
                size_of_val(handles),
                ptr::null_mut(),
                ptr::null(),
            ))?;
            Ok(list)
        }
    }

    fn as_ptr(&mut self) -> *mut c_void {
        self.buffer.as_mut_ptr().cast()
    }
}

impl Drop for HandleList<'_> {
    fn drop(&mut self) {
        // SAFETY: the buffer was initialised as a list before `self` was made.
        unsafe { DeleteProcThreadAttributeList(self.as_ptr()) }
    }
}

/// As Node does, looks for a bare name on the child's `PATH`, for any other from its directory, and adds `.exe`.
fn find_program(command: &Command) -> io::Result<PathBuf> {
    let program = Path::new(command.get_program());
    let dirs: Vec<PathBuf> = if program.components().count() > 1 {
        vec![
            command
                .get_current_dir()
                .map(PathBuf::from)
                .unwrap_or_default(),
        ]
    } else {
        let path = command
            .get_envs()
            .find(|(name, _)| name.eq_ignore_ascii_case("PATH"))
            .and_then(|(_, path)| path);
        path.iter()
            .flat_map(std::env::split_paths)
            .filter(|dir| !dir.as_os_str().is_empty())
            .collect()
    };
    let spellings = |path: PathBuf| [path.with_added_extension("exe"), path];
    let found = dirs
        .iter()
        .flat_map(|dir| spellings(dir.join(program)))
        .find(|path| path.is_file());
    found.ok_or_else(|| io::ErrorKind::NotFound.into())
}

/// Quotes each word so that the C runtime's parser gives it back unchanged.
fn command_line(command: &Command) -> io::Result<Vec<u16>> {
    let space = u16::from(b' ');
    let quote = u16::from(b'"');
    let backslash = u16::from(b'\\');
    let mut line = Vec::new();
    for word in iter::once(command.get_program()).chain(command.get_args()) {
        let word = wide(word)?.into_vec();
        // `cmd.exe` does not recognise a switch in quotes.
        let needs_quotes =
            word.is_empty() || word.iter().any(|&unit| unit <= space || unit == quote);
        if needs_quotes {
            line.push(quote);
        }
        let mut backslashes = 0;
        for unit in word {
            if unit == quote {
                line.extend(iter::repeat_n(backslash, backslashes + 1));
            }
            backslashes = if unit == backslash {
                backslashes + 1
            } else {
                0
            };
            line.push(unit);
        }
        if needs_quotes {
            line.extend(iter::repeat_n(backslash, backslashes));
            line.push(quote);
        }
        line.push(space);
    }
    line.pop();
    line.push(0);
    Ok(line)
}

/// `Command` keeps its variables in the order that Windows wants.
fn environment_block(command: &Command) -> io::Result<Vec<u16>> {
    let mut block = Vec::new();
    for (name, value) in command.get_envs() {
        let Some(value) = value else { continue };
        block.extend(
            name.encode_wide()
                .chain([u16::from(b'=')])
                .chain(wide(value)?.into_vec_with_nul()),
        );
    }
    block.extend([0, 0]);
    Ok(block)
}

fn wide(text: &OsStr) -> io::Result<U16CString> {
    U16CString::from_os_str(text)
        .map_err(|cause| io::Error::new(io::ErrorKind::InvalidInput, cause))
}

fn check(succeeded: i32) -> io::Result<()> {
    if succeeded == 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(())
    }
}
