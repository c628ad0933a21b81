-- Adds a rule of `queue drop` to the run, or takes one back. Returns whether the run had it.
local had = call('LREM', run_prefix .. 'drops', 0, input.rule) > 0
if input.undo then return cmsgpack.pack(had) end
call('RPUSH', run_prefix .. 'drops', input.rule)
-- Dropped tasks leave their places empty, so the hosts' other tasks come back and line up afresh.
for _, name in ipairs(input.hosts) do
  local packed = call('HGET', GATES, gate_of(name))
  if packed then
    local host = cmsgpack.unpack(packed)
    host.lines, host.clock = nil, nil
    call('HSET', GATES, gate_of(name), cmsgpack.pack(host))
  end
  recall(name)
end
return cmsgpack.pack(had)
