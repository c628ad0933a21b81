-- The workers and producers that are alive. Each entry expires unless its process renews it.
local WORKERS, PRODUCERS = prefix .. 'workers', prefix .. 'producers'
-- Workers that went without leaving. A fleet that restarts in a loop must not fill Redis with them.
local MOST_LOST = 50

---@type fun(id: string, worker: table)
local function note_lost(id, worker)
  call('HDEL', WORKERS, id)
  if worker.report.beat == 0 then return end
  local key = run_prefix .. 'lost-workers'
  if call('HLEN', key) >= MOST_LOST then call('HDEL', key, call('HRANDFIELD', key)) end
  worker.report.seen = floor(worker.seen)
  if worker.run == run then call('HSET', key, id, cmsgpack.pack(worker.report)) end
end

---@type fun(): table[]
local function live_workers()
  local flat, workers = call('HGETALL', WORKERS), {}
  for i = 1, #flat, 2 do
    local worker = cmsgpack.unpack(flat[i + 1])
    if worker.expires > now then workers[#workers + 1] = worker else note_lost(flat[i], worker) end
  end
  return workers
end

---@type fun(report: table, lease_time: number)
local function register(report, lease_time)
  local worker = { expires = now + lease_time, seen = now, run = run, report = report }
  if call('HSET', WORKERS, report.id, cmsgpack.pack(worker)) == 1 then
    call('HDEL', run_prefix .. 'lost-workers', report.id)
  end
end

---@type fun(field: string): number
local function meta_number(field)
  return tonumber(call('HGET', META, field)) or 0
end
