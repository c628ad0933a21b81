-- The workers and producers that are alive. Each entry expires unless its process renews it.
local WORKERS, PRODUCERS = prefix .. 'workers', prefix .. 'producers'

---@type fun(): table[]
local function live_workers()
  local flat, workers = call('HGETALL', WORKERS), {}
  for i = 1, #flat, 2 do
    local worker = cmsgpack.unpack(flat[i + 1])
    if worker.expires > now then workers[#workers + 1] = worker else call('HDEL', WORKERS, flat[i]) end
  end
  return workers
end

---@type fun(report: table, lease_time: number)
local function register(report, lease_time)
  call('HSET', WORKERS, report.id, cmsgpack.pack({ expires = now + lease_time, report = report }))
end

---@type fun(field: string): number
local function meta_number(field)
  return tonumber(call('HGET', META, field)) or 0
end
