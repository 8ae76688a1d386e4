//! Converts the messages of a `Control` stream to and from their protobuf types.

use super::{
    decode_key, decode_trace, duration, encode_key, encode_trace, from_micros,
    lease::session,
    micros, millis,
    pb::{self, control_request::Kind as Request, control_response::Kind as Response},
    positive, traffic,
};
use crate::contract::{
    Answer, Demand, Fault, Finished, FromRouter, FunctionUsage, Hello, Holding, InvalidField, LeaseUsage,
    MAX_REMEMBERED_ROUTERS, PodName, RouterId, ToRouter,
};

pub fn encode_hello(hello: Hello) -> pb::ControlRequest {
    let held = |(ticket, pod): (_, PodName)| pb::HeldLease { ticket, pod: pod.to_string() };
    let holdings = hello.holdings.into_iter().map(|holding| pb::Holding {
        function: encode_key(&holding.function),
        leases: holding.leases.into_iter().map(held).collect(),
    });
    let hello = pb::Hello {
        router_id: hello.session.router.to_string(),
        session: hello.session.number,
        holdings: holdings.collect(),
        term_id: hello.term,
        remembered_router_ids: encode_routers(&hello.remembered_routers),
        pod: hello.pod.map(|pod| pod.to_string()),
    };
    pb::ControlRequest { kind: Some(Request::Hello(hello)) }
}

pub fn decode_hello(request: pb::ControlRequest) -> Result<Hello, InvalidField> {
    let Some(Request::Hello(hello)) = request.kind else {
        return Err(InvalidField::new("hello", "must be the first message"));
    };
    Ok(Hello {
        session: session(hello.router_id, hello.session)?,
        holdings: hello.holdings.into_iter().map(decode_holding).collect::<Result<_, _>>()?,
        term: hello.term_id,
        remembered_routers: decode_routers(&hello.remembered_router_ids)?,
        pod: hello.pod.map(PodName::new).transpose()?,
    })
}

fn encode_routers(routers: &[RouterId]) -> Vec<String> {
    routers.iter().map(RouterId::to_string).collect()
}

fn decode_routers(ids: &[String]) -> Result<Vec<RouterId>, InvalidField> {
    if ids.len() > MAX_REMEMBERED_ROUTERS {
        return Err(InvalidField::new("router_ids", "has more than 1,024 entries"));
    }
    ids.iter().map(RouterId::new).collect()
}

fn decode_holding(holding: pb::Holding) -> Result<Holding, InvalidField> {
    let leases = holding.leases.into_iter().map(|held| Ok((positive("ticket", held.ticket)?, PodName::new(held.pod)?)));
    Ok(Holding { function: decode_key(holding.function)?, leases: leases.collect::<Result<_, InvalidField>>()? })
}

pub fn encode_request(message: FromRouter) -> pb::ControlRequest {
    let kind = match message {
        FromRouter::Usage { functions, reply_to } => {
            Request::Usage(pb::Usage { functions: functions.into_iter().map(encode_usage).collect(), reply_to })
        }
        FromRouter::Answer(answer) => Request::Answer(pb::Answer {
            function: encode_key(&answer.function),
            round: answer.round,
            last_ticket: answer.last_number,
            tickets: answer.numbers,
            has_idle: Some(answer.has_idle),
        }),
        FromRouter::PodFault { number: ticket, fault } => {
            let fault = match fault {
                Fault::Unreachable => pb::Fault::Unreachable,
                Fault::TimedOut => pb::Fault::TimedOut,
            };
            Request::PodFault(pb::PodFault { ticket, fault: Some(fault.into()) })
        }
        FromRouter::Released { number: ticket, idle } => {
            Request::Released(pb::Released { ticket, idle_millis: Some(millis(idle)) })
        }
        FromRouter::RoutersRemembered { serial } => Request::RoutersRemembered(pb::RoutersRemembered { serial }),
        FromRouter::Traffic(reports) => {
            Request::Traffic(pb::Traffic { functions: reports.into_iter().map(traffic::encode_report).collect() })
        }
        FromRouter::Goodbye => Request::Goodbye(pb::Goodbye {}),
    };
    pb::ControlRequest { kind: Some(kind) }
}

/// Returns `None` for a kind of message that a later release added.
pub fn decode_request(request: pb::ControlRequest) -> Result<Option<FromRouter>, InvalidField> {
    let Some(kind) = request.kind else { return Ok(None) };
    Ok(Some(match kind {
        Request::Hello(_) => return Err(InvalidField::new("hello", "may come only once")),
        Request::Usage(usage) => FromRouter::Usage {
            functions: usage.functions.into_iter().map(decode_usage).collect::<Result<_, _>>()?,
            reply_to: usage.reply_to,
        },
        Request::Answer(answer) => FromRouter::Answer(Answer {
            has_idle: answer.has_idle(),
            function: decode_key(answer.function)?,
            round: positive("round", answer.round)?,
            last_number: answer.last_ticket,
            numbers: answer.tickets,
        }),
        Request::PodFault(report) => FromRouter::PodFault {
            number: positive("ticket", report.ticket)?,
            fault: if report.fault() == pb::Fault::TimedOut { Fault::TimedOut } else { Fault::Unreachable },
        },
        Request::Released(released) => FromRouter::Released {
            number: positive("ticket", released.ticket)?,
            idle: duration(released.idle_millis()),
        },
        Request::RoutersRemembered(reply) => FromRouter::RoutersRemembered { serial: reply.serial },
        Request::Traffic(pb::Traffic { functions }) => {
            FromRouter::Traffic(functions.into_iter().map(traffic::decode_report).collect::<Result<_, _>>()?)
        }
        Request::Goodbye(_) => FromRouter::Goodbye,
    }))
}

fn encode_usage(usage: FunctionUsage) -> pb::FunctionUsage {
    let leases = usage.leases.into_iter().map(|lease| pb::LeaseUsage {
        ticket: lease.number,
        busy: Some(lease.busy),
        for_millis: Some(millis(lease.lasted)),
        requests: Some(lease.requests),
        trace_id: encode_trace(lease.trace),
    });
    pb::FunctionUsage {
        function: encode_key(&usage.function),
        waiters: Some(usage.waiters),
        longest_wait_millis: usage.longest_wait.map(|(lasted, _)| millis(lasted)),
        longest_wait_trace_id: encode_trace(usage.longest_wait.and_then(|(_, trace)| trace)),
        requests: Some(usage.requests),
        finished: Some(usage.finished.requests),
        finished_micros: Some(micros(usage.finished.time)),
        most_busy_slots: Some(usage.most_busy_slots).filter(|&slots| slots > 0),
        leases: leases.collect(),
    }
}

fn decode_usage(usage: pb::FunctionUsage) -> Result<FunctionUsage, InvalidField> {
    let leases = usage.leases.iter().map(|lease| LeaseUsage {
        number: lease.ticket,
        busy: lease.busy(),
        lasted: duration(lease.for_millis()),
        requests: lease.requests(),
        trace: decode_trace(lease.trace_id.as_deref()),
    });
    let trace = decode_trace(usage.longest_wait_trace_id.as_deref());
    Ok(FunctionUsage {
        leases: leases.collect(),
        waiters: usage.waiters(),
        longest_wait: usage.longest_wait_millis.map(|millis| (duration(millis), trace)),
        requests: usage.requests(),
        most_busy_slots: usage.most_busy_slots(),
        finished: Finished { requests: usage.finished(), time: from_micros(usage.finished_micros()) },
        function: decode_key(usage.function)?,
    })
}

pub fn encode_response(message: ToRouter) -> pb::ControlResponse {
    let kind = match message {
        ToRouter::Welcome => Response::Welcome(pb::Welcome {}),
        ToRouter::Wanted { function, demand, round } => Response::Wanted(pb::Wanted {
            function: encode_key(&function),
            slots: Some(demand.leases_wanted),
            round,
            starting_slots: Some(demand.starting_slots),
        }),
        ToRouter::ServingPods { function, pods } => Response::ServingPods(pb::ServingPods {
            function: encode_key(&function),
            pods: pods.names().map(PodName::to_string).collect(),
        }),
        ToRouter::PodsWanted { function, pods } => Response::PodsWanted(pb::PodsWanted {
            function: encode_key(&function),
            slots: pods.into_iter().map(|(pod, slots)| (pod.to_string(), slots)).collect(),
        }),
        ToRouter::Recalled { function, number: ticket } => {
            Response::Recalled(pb::Recalled { function: encode_key(&function), ticket })
        }
        ToRouter::ReportUsage { serial } => Response::ReportUsage(pb::ReportUsage { serial }),
        ToRouter::TermChanged { is_expired } => Response::TermChanged(pb::TermChanged { expired: Some(is_expired) }),
        ToRouter::RememberRouters { serial, routers } => {
            Response::RememberRouters(pb::RememberRouters { serial, router_ids: encode_routers(&routers) })
        }
    };
    pb::ControlResponse { kind: Some(kind) }
}

/// Returns `None` for a kind of message that a later release added.
pub fn decode_response(response: pb::ControlResponse) -> Result<Option<ToRouter>, InvalidField> {
    let Some(kind) = response.kind else { return Ok(None) };
    Ok(Some(match kind {
        Response::Welcome(_) => ToRouter::Welcome,
        Response::Wanted(wanted) => ToRouter::Wanted {
            demand: Demand { leases_wanted: wanted.slots(), starting_slots: wanted.starting_slots() },
            round: wanted.round.filter(|&round| round > 0),
            function: decode_key(wanted.function)?,
        },
        Response::ServingPods(list) => ToRouter::ServingPods {
            function: decode_key(list.function)?,
            pods: list.pods.iter().map(PodName::new).collect::<Result<_, _>>()?,
        },
        Response::PodsWanted(wanted) => {
            let pods = wanted.slots.into_iter().map(|(pod, slots)| Ok((PodName::new(pod)?, slots)));
            ToRouter::PodsWanted {
                function: decode_key(wanted.function)?,
                pods: pods.collect::<Result<_, InvalidField>>()?,
            }
        }
        Response::Recalled(recalled) => {
            ToRouter::Recalled { function: decode_key(recalled.function)?, number: recalled.ticket }
        }
        Response::ReportUsage(report) => ToRouter::ReportUsage { serial: report.serial },
        Response::TermChanged(change) => ToRouter::TermChanged { is_expired: change.expired() },
        Response::RememberRouters(list) => {
            ToRouter::RememberRouters { serial: list.serial, routers: decode_routers(&list.router_ids)? }
        }
    }))
}
