//! Converts the messages of a `Control` stream to and from their protobuf types.

use super::{
    decode_trace, duration, each, encode_trace,
    lease::session,
    millis,
    pb::{self, control_request::Kind as Request, control_response::Kind as Response},
    positive,
};
use crate::contract::{
    Answer, Demand, Fault, FromRouter, FunctionUsage, Hello, Holding, InvalidField, LeaseUsage, PodName, ToRouter,
};

impl From<Hello> for pb::ControlRequest {
    fn from(hello: Hello) -> Self {
        let held = |(ticket, pod): (_, PodName)| pb::HeldLease { ticket, pod: pod.to_string() };
        let holdings = hello.holdings.into_iter().map(|holding| pb::Holding {
            function: (&holding.function).into(),
            leases: holding.leases.into_iter().map(held).collect(),
        });
        let router_id = hello.session.router.to_string();
        let session = hello.session.number;
        Self { kind: Some(Request::Hello(pb::Hello { router_id, session, holdings: holdings.collect() })) }
    }
}

impl TryFrom<pb::ControlRequest> for Hello {
    type Error = InvalidField;

    fn try_from(request: pb::ControlRequest) -> Result<Self, InvalidField> {
        let Some(Request::Hello(hello)) = request.kind else {
            return Err(InvalidField::new("hello", "must be the first message"));
        };
        Ok(Self { session: session(hello.router_id, hello.session)?, holdings: each(hello.holdings)? })
    }
}

impl TryFrom<pb::Holding> for Holding {
    type Error = InvalidField;

    fn try_from(holding: pb::Holding) -> Result<Self, InvalidField> {
        let leases =
            holding.leases.into_iter().map(|held| Ok((positive("ticket", held.ticket)?, PodName::new(held.pod)?)));
        Ok(Self { function: holding.function.try_into()?, leases: leases.collect::<Result<_, InvalidField>>()? })
    }
}

impl From<FromRouter> for pb::ControlRequest {
    fn from(message: FromRouter) -> Self {
        let kind = match message {
            FromRouter::Usage { functions, reply_to } => {
                Request::Usage(pb::Usage { functions: functions.into_iter().map(Into::into).collect(), reply_to })
            }
            FromRouter::Answer(answer) => Request::Answer(pb::Answer {
                function: (&answer.function).into(),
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
            FromRouter::Goodbye => Request::Goodbye(pb::Goodbye {}),
        };
        Self { kind: Some(kind) }
    }
}

impl pb::ControlRequest {
    /// Returns `None` for a kind of message that a later release added.
    pub fn typed(self) -> Result<Option<FromRouter>, InvalidField> {
        let Some(kind) = self.kind else { return Ok(None) };
        Ok(Some(match kind {
            Request::Hello(_) => return Err(InvalidField::new("hello", "may come only once")),
            Request::Usage(usage) => FromRouter::Usage { functions: each(usage.functions)?, reply_to: usage.reply_to },
            Request::Answer(answer) => FromRouter::Answer(Answer {
                has_idle: answer.has_idle(),
                function: answer.function.try_into()?,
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
            Request::Goodbye(_) => FromRouter::Goodbye,
        }))
    }
}

impl From<FunctionUsage> for pb::FunctionUsage {
    fn from(usage: FunctionUsage) -> Self {
        let leases = usage.leases.into_iter().map(|lease| pb::LeaseUsage {
            ticket: lease.number,
            busy: Some(lease.busy),
            for_millis: Some(millis(lease.lasted)),
            requests: Some(lease.requests),
            trace_id: encode_trace(lease.trace),
        });
        Self {
            function: (&usage.function).into(),
            waiters: Some(usage.waiters),
            longest_wait_millis: usage.longest_wait.map(|(lasted, _)| millis(lasted)),
            longest_wait_trace_id: encode_trace(usage.longest_wait.and_then(|(_, trace)| trace)),
            requests: Some(usage.requests),
            leases: leases.collect(),
        }
    }
}

impl TryFrom<pb::FunctionUsage> for FunctionUsage {
    type Error = InvalidField;

    fn try_from(usage: pb::FunctionUsage) -> Result<Self, InvalidField> {
        let leases = usage.leases.iter().map(|lease| LeaseUsage {
            number: lease.ticket,
            busy: lease.busy(),
            lasted: duration(lease.for_millis()),
            requests: lease.requests(),
            trace: decode_trace(lease.trace_id.as_deref()),
        });
        let trace = decode_trace(usage.longest_wait_trace_id.as_deref());
        Ok(Self {
            leases: leases.collect(),
            waiters: usage.waiters(),
            longest_wait: usage.longest_wait_millis.map(|millis| (duration(millis), trace)),
            requests: usage.requests(),
            function: usage.function.try_into()?,
        })
    }
}

impl From<ToRouter> for pb::ControlResponse {
    fn from(message: ToRouter) -> Self {
        let kind = match message {
            ToRouter::Welcome => Response::Welcome(pb::Welcome {}),
            ToRouter::Wanted { function, demand, round } => Response::Wanted(pb::Wanted {
                function: (&function).into(),
                slots: Some(demand.slots),
                round,
                starting_slots: Some(demand.starting_slots),
            }),
            ToRouter::Recalled { function, number: ticket } => {
                Response::Recalled(pb::Recalled { function: (&function).into(), ticket })
            }
            ToRouter::ReportUsage { serial } => Response::ReportUsage(pb::ReportUsage { serial }),
        };
        Self { kind: Some(kind) }
    }
}

impl pb::ControlResponse {
    /// Returns `None` for a kind of message that a later release added.
    pub fn typed(self) -> Result<Option<ToRouter>, InvalidField> {
        let Some(kind) = self.kind else { return Ok(None) };
        Ok(Some(match kind {
            Response::Welcome(_) => ToRouter::Welcome,
            Response::Wanted(wanted) => ToRouter::Wanted {
                demand: Demand { slots: wanted.slots(), starting_slots: wanted.starting_slots() },
                round: wanted.round.filter(|&round| round > 0),
                function: wanted.function.try_into()?,
            },
            Response::Recalled(recalled) => {
                ToRouter::Recalled { function: recalled.function.try_into()?, number: recalled.ticket }
            }
            Response::ReportUsage(report) => ToRouter::ReportUsage { serial: report.serial },
        }))
    }
}
