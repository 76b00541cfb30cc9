//! Listings of the sessions in memory, and of their delegated tasks and background commands.

use anyhow::Result;

use super::refusal::not_found;
use crate::event::{SessionId, TaskState};
use crate::protocol::wire;
use crate::session::{Sessions, Status, Task};
use crate::tools::ProcessStatus;

pub fn loaded(sessions: &Sessions) -> wire::SessionList {
    let info = |status: Status| wire::SessionInfo {
        id: status.id.0,
        agent: status.agent,
        created_by: status.sender,
        message_count: status.messages,
        alive_secs: status.loaded_at.elapsed().as_secs(),
        active: status.is_busy,
        title: status.title,
        asks: sessions.question(status.id).is_ok(),
    };
    wire::SessionList { sessions: sessions.loaded().into_iter().map(info).collect() }
}

pub fn tasks(sessions: &Sessions) -> wire::TaskList {
    let info = |(id, task): (u64, Task)| wire::TaskInfo {
        id,
        agent: task.agent,
        parent_session: task.parent.0,
        session: task.session.map_or(0, |session| session.0),
        state: task_state(task.state).into(),
        message: task.message,
        error: task.error.unwrap_or_default(),
    };
    wire::TaskList { tasks: sessions.tasks.list().into_iter().map(info).collect() }
}

pub async fn processes(
    sessions: &Sessions,
    wanted: wire::ProcessesMsg,
) -> Result<wire::ProcessList> {
    let (processes, session) = (sessions.runner().tools.processes(), SessionId(wanted.session));
    if let Some(id) = wanted.stop
        && !processes.stop(session, id).await
    {
        return Err(not_found(format!("session {session} has no process {id}")));
    }
    let info = |ProcessStatus { id, command, age, exit_code }| wire::ProcessInfo {
        id,
        command,
        age_secs: age.as_secs(),
        exit_code,
    };
    Ok(wire::ProcessList { processes: processes.list(session).into_iter().map(info).collect() })
}

pub fn task_state(state: TaskState) -> wire::TaskState {
    match state {
        TaskState::Queued => wire::TaskState::Queued,
        TaskState::InProgress => wire::TaskState::InProgress,
        TaskState::Blocked => wire::TaskState::Blocked,
        TaskState::Finished => wire::TaskState::Finished,
        TaskState::Failed => wire::TaskState::Failed,
    }
}
