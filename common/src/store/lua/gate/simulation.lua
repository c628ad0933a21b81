-- For the gate's tests: tasks that all arrive at once, and then do as the gate says.
local host, time, busy, most, trips = {}, 1e9, 0, 0, 0
local tasks, ends, sent = {}, {}, {}
for i, level in ipairs(input.levels) do tasks[i] = { level = level, at = time } end

while #tasks > 0 and time < 2e9 do
  local next_task
  for i, task in ipairs(tasks) do
    if not next_task or task.at < tasks[next_task].at then next_task = i end
  end
  local task = tasks[next_task]
  if ends[1] and ends[1] <= task.at then
    time, busy = table.remove(ends, 1), busy - 1
    note_report(host, time, input.interval, 600000, { kind = 'answered', held = input.latency })
  else
    time = max(time, task.at)
    if task.patient_until and time > task.patient_until then task.patient_until = nil end
    local ask = { interval = input.interval, concurrency = input.concurrency, busy = busy, line = task.level }
    ask.ticket, ask.held = task.ticket, task.patient_until ~= nil
    advance_lines(host, time, ask)
    local before = cmsgpack.pack(host)
    local decision = decide(host, time, ask)
    assert(cmsgpack.pack(host) == before, 'deciding changed the state')
    local verdict, wait, patience = decision.kind, decision.wait, decision.patience
    local ticket = note_decision(host, time, ask, decision)
    if verdict == 'go' then
      take_slot(host, time, wait, task.level, busy)
      busy, most = busy + 1, max(most, busy + 1)
      sent[#sent + 1], ends[#ends + 1] = { time + wait - 1e9, task.level }, time + wait + input.latency
      table.remove(tasks, next_task)
    elseif verdict == 'hold' then
      task.at, task.ticket, task.patient_until = time + wait, ticket, task.patient_until or time + patience
    else
      local seconds = 2 ^ floor(math.log(wait / 1000) / math.log(2))
      task.at, task.ticket, task.patient_until, trips = time + 1000 * seconds, ticket, nil, trips + 1
    end
  end
end
return cmsgpack.pack({ sent = sent, most_at_once = most, trips = trips })
