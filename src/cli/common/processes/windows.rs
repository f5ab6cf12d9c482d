//! A command's processes, as a job object.

use std::ffi::OsString;
use std::os::windows::io::{AsRawHandle as _, HandleOrNull, OwnedHandle};
use std::process::{ExitStatus, Stdio};
use std::{io, ptr};

use tokio::process::{Child, Command};
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE,
    JOBOBJECT_BASIC_ACCOUNTING_INFORMATION, JOBOBJECT_EXTENDED_LIMIT_INFORMATION,
    JobObjectBasicAccountingInformation, JobObjectExtendedLimitInformation,
    QueryInformationJobObject, SetInformationJobObject,
};

/// A command and all that it starts. They are killed when this is dropped, or when this process dies.
pub struct Processes {
    job: OwnedHandle,
}

impl Processes {
    /// Starts the command in a shell, whose standard streams are pipes.
    pub async fn start(command: &str) -> io::Result<(Child, Self)> {
        let job = job_that_kills_on_close()?;
        let shell = Command::new("cmd")
            .args(["/d", "/s", "/c"])
            .raw_arg(format!("\"{command}\""))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let process = shell.raw_handle().expect("it has not been waited for");
        // SAFETY: both handles are open. The call fails for a shell that has exited already, which needs no job.
        unsafe { AssignProcessToJobObject(job.as_raw_handle(), process) };
        Ok((shell, Self { job }))
    }

    /// Runs a program on this process's streams. What it leaves running is killed.
    pub async fn run(words: &[OsString]) -> io::Result<ExitStatus> {
        // The console sends its Ctrl-C to the program too, which decides whether to end.
        let _interrupt = tokio::signal::windows::ctrl_c()?;
        let job = job_that_kills_on_close()?;
        let program = which::which(&words[0])
            .map_err(|cause| io::Error::new(io::ErrorKind::NotFound, cause))?;
        let mut child = Command::new(program)
            .args(&words[1..])
            .kill_on_drop(true)
            .spawn()?;
        let process = child.raw_handle().expect("it has not been waited for");
        // SAFETY: both handles are open. The call fails for a program that has exited already, which needs no job.
        unsafe { AssignProcessToJobObject(job.as_raw_handle(), process) };
        child.wait().await
    }

    pub fn have_ended(&self) -> bool {
        let mut counts = JOBOBJECT_BASIC_ACCOUNTING_INFORMATION::default();
        // SAFETY: the handle is open, and `counts` is what this class of information fills.
        let succeeded = unsafe {
            QueryInformationJobObject(
                self.job.as_raw_handle(),
                JobObjectBasicAccountingInformation,
                (&raw mut counts).cast(),
                size_of::<JOBOBJECT_BASIC_ACCOUNTING_INFORMATION>() as u32,
                ptr::null_mut(),
            )
        };
        succeeded != 0 && counts.ActiveProcesses == 0
    }
}

fn job_that_kills_on_close() -> io::Result<OwnedHandle> {
    // SAFETY: both arguments are optional, and the result is null or a handle that nothing else owns.
    let job = unsafe { HandleOrNull::from_raw_handle(CreateJobObjectW(ptr::null(), ptr::null())) };
    let job = OwnedHandle::try_from(job).map_err(|_| io::Error::last_os_error())?;
    let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
    limits.BasicLimitInformation.LimitFlags = JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE;
    // SAFETY: the handle is open, and `limits` is what this class of information reads.
    let succeeded = unsafe {
        SetInformationJobObject(
            job.as_raw_handle(),
            JobObjectExtendedLimitInformation,
            (&raw const limits).cast(),
            size_of_val(&limits) as u32,
        )
    };
    if succeeded == 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(job)
}
