-- The changes that operators make to single entries. Says of each whether it was changed.
local changed, forgets = {}, input.edit == 'forget' or input.edit == 'redo'
-- With nothing open, an entry that is still queued belongs to a task that was purged.
local written_off = call('EXISTS', run_prefix .. 'open') == 0
for i, entry in ipairs(input.entries) do
  local bucket, field = place(entry[1])
  local value = call('HGET', bucket, field)
  local number = value and tonumber(value)
  if input.edit == 'mark_done' then
    changed[i] = not value
    if changed[i] then call('HSET', bucket, field, NO_TASK) end
  else
    local is_missing = number and number < 0 and select(2, unqueued(number)) == MISSING
    local was_not_fetched = value and (not number or is_no_task(value) or value:find('.', 1, true) ~= nil)
    changed[i] = was_not_fetched or value and forgets and (number >= 0 or written_off or is_missing)
    if changed[i] and not number then add(run_prefix .. 'counts', 'revived', 1) end
    if changed[i] then call('HDEL', bucket, field) end
    if changed[i] and input.edit == 'redo' and number and number >= 0 and not is_no_task(value) then
      add(run_prefix .. 'counts', was_not_fetched and 'skipped' or 'fetched', -1)
    end
    if changed[i] and is_missing then add(run_prefix .. 'counts', 'missing', -1) end
  end
  if input.edit == 'retry' then
    -- The operator believes that the host is back, so it is no longer given up on.
    local gate = gate_of(entry[2])
    local packed = call('HGET', GATES, gate)
    local host = packed and cmsgpack.unpack(packed)
    if host and host.fails then
      if host.dead then host.blocked = nil end
      host.dead, host.fails, host.since, host.backoff, host.checked = nil, nil, nil, nil, nil
      call('HSET', GATES, gate, cmsgpack.pack(host))
    end
  end
end
-- Workers remember which links the ledger knows, until the epoch changes.
if forgets then call('HINCRBY', META, 'epoch', 1) end
if input.edit ~= 'mark_done' then set_cleared(max(floor(now), cleared + 1)) end
return cmsgpack.pack({ changed = changed, cleared = cleared })
