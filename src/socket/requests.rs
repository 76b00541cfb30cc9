//! Every request of the protocol, and who answers it.

use anyhow::{Result, bail};
use tokio::sync::broadcast::error::RecvError;

use super::peer::Peer;
use super::{
    Daemon, agents, answers, conversations, events, packages, plugins, providers, resources,
    schedules, turns, undo,
};
use crate::event::{PromptId, SessionId};
use crate::protocol::wire::{self, ErrorMsg};
use crate::protocol::{Request, Response};

pub const PONG: Response = Response::Pong(wire::Pong {});

/// The last reply, if there is one. Those before it go to `peer`.
pub async fn handle(daemon: &Daemon, request: Request, peer: &Peer) -> Result<Option<Response>> {
    let Daemon { home, sessions, .. } = daemon;
    let done = |()| PONG;
    Ok(Some(match request {
        Request::Ping(_) | Request::Authenticate(_) => PONG,
        Request::Reload(_) => done(daemon.reload().await?),
        Request::GetStats(_) => Response::Stats(daemon.stats().await),
        Request::GetConfig(_) => {
            bail!(ErrorMsg::new(410, "the config is not served whole: use the list requests"))
        }
        Request::SubscribeEvents(_) => {
            return Ok(peer.gone.run_until_cancelled(relay_events(daemon, peer)).await.and(None));
        }

        Request::Send(message) => Response::Response(turns::send(sessions, message).await?),
        Request::Stream(message) => {
            return turns::stream(sessions, message, peer).await.map(|()| None);
        }
        Request::Watch(message) => {
            return turns::watch(sessions, message, peer).await.map(|()| None);
        }
        Request::ReplyToAsk(reply) => done(answers::reply(sessions, reply).await?),
        Request::Cancel(wire::CancelMsg { session, prompt }) => {
            done(sessions.cancel(SessionId(session), prompt.map(PromptId)).await?)
        }

        Request::Identify(list) => {
            Response::Speakers(super::people::identify(sessions, list).await?)
        }
        Request::Recall(query) => {
            Response::Memories(super::memories::recall(sessions, query).await?)
        }
        Request::Reindex(_) => done(super::memories::reindex(sessions).await?),

        Request::Open(wanted) => {
            return Box::pin(super::open::hold(daemon, wanted, peer)).await.map(|()| None);
        }
        Request::Sessions(_) => Response::Sessions(super::sessions::loaded(sessions)),
        Request::Kill(target) => done(sessions.kill(SessionId(target.session)).await?),
        Request::Compact(target) => Response::Compact(wire::CompactResponse {
            summary: sessions.compact(SessionId(target.session)).await?,
        }),
        Request::Undo(wanted) => Response::UndoReport(undo::undo(sessions, wanted).await?),
        Request::Diff(wanted) => Response::TurnDiff(undo::diff(sessions, wanted).await?),
        Request::Processes(wanted) => {
            Response::ProcessList(super::sessions::processes(sessions, wanted).await?)
        }
        Request::ListConversations(filter) => {
            Response::ConversationList(conversations::list(sessions, filter).await?)
        }
        Request::GetHistory(wanted) => {
            Response::History(conversations::history(sessions, wanted).await?)
        }
        Request::DeleteConversation(target) => {
            done(sessions.delete(SessionId(target.session)).await?)
        }
        Request::ListTasks(_) => Response::TaskList(super::sessions::tasks(sessions)),

        Request::ListAgents(_) => Response::AgentList(agents::list(daemon)),
        Request::GetAgent(agent) => Response::AgentInfo(agents::get(daemon, &agent.name)?),
        Request::CreateAgent(agent) => Response::AgentInfo(agents::create(daemon, agent).await?),
        Request::UpdateAgent(agent) => Response::AgentInfo(agents::update(daemon, agent).await?),
        Request::DeleteAgent(agent) => done(agents::delete(daemon, &agent.name).await?),

        Request::ListProviders(_) => Response::ProviderList(providers::list(daemon, None)?),
        Request::SetProvider(provider) => {
            Response::ProviderList(providers::set(daemon, provider).await?)
        }
        Request::DeleteProvider(provider) => done(providers::delete(daemon, &provider.name).await?),
        Request::ListProviderPresets(_) => Response::ProviderPresetList(providers::presets()),
        Request::ListModels(_) => Response::ModelList(providers::models(daemon).await),
        Request::SetActiveModel(active) => done(providers::activate(daemon, active.model).await?),

        Request::ListSkills(wanted) => Response::SkillList(resources::skills(daemon, wanted).await),
        Request::ListMcps(_) => Response::McpList(resources::mcps(daemon).await),
        Request::SetLocalMcps(list) => done(resources::set_local_mcps(daemon, list.mcps).await?),
        Request::SetEnabled(switch) => done(resources::set_enabled(daemon, switch).await?),

        Request::CreateCron(job) => Response::CronInfo(schedules::create(daemon, job).await?),
        Request::DeleteCron(job) => done(daemon.cron.delete(job.id).await?),
        Request::ListCrons(_) => Response::CronList(schedules::list(daemon)?),
        Request::DrainOutbox(filter) => return Ok(schedules::drain(daemon, &filter, peer).await),
        Request::AckOutbox(ack) => {
            done(tokio::task::block_in_place(|| daemon.cron.outbox.acknowledge(&ack.ids))?)
        }

        // Boxed, or every open request would be as large as an install.
        Request::SearchHub(query) => {
            Box::pin(packages::search(home, &daemon.config(), query)).await?
        }
        Request::ListPackages(_) => packages::list(home).await?,
        Request::InstallPackage(package) => {
            Box::pin(packages::install(daemon, package, peer)).await?
        }
        Request::UninstallPackage(package) => {
            Box::pin(packages::uninstall(daemon, package, peer)).await?
        }
        Request::StartService(service) => plugins::start(home, service).await?,
        Request::StopService(service) => plugins::stop(home, service).await?,
        Request::ServiceLogs(service) => plugins::logs(home, service).await?,
    }))
}

async fn relay_events(daemon: &Daemon, peer: &Peer) {
    let mut all = daemon.sessions.watch_all();
    loop {
        let event = match all.recv().await {
            Ok(event) => events::brief(&event),
            Err(RecvError::Lagged(_)) => None,
            Err(RecvError::Closed) => return,
        };
        if let Some(event) = event
            && !peer.send(Response::AgentEvent(event)).await
        {
            return;
        }
    }
}
