-- The ledger's operations. `store/ledger.rs` says what each must do, and `ledger.rs` beside
-- this file defines the constants. ARGV is: a random nonce, the handover time in milliseconds,
-- the operation, and then the operation's own arguments. To `probe`, `hold`, `extend`, `release`
-- and `record`, each argument is a call of its own, and gets an answer of its own.

local STATE, CHANGED, HOLDS, HELD, ACKED, SEEN, LIVE, ROSTER, WAKES, ACKS = unpack(KEYS)
local call, pack, unpack_struct, sub = redis.call, struct.pack, struct.unpack, string.sub
local FORMAT = 1
local LAYOUT = '>Bc8c40I6I6I6I6I6I6I6I6I6I6I6I6I6I6I6'
local NEVER = 281474976710655

-- The fields of STATE, in LAYOUT's order.
local format, epoch, lineage
local clock, floor, now, settled_at, roster
local least_ack   -- the lowest acknowledgement that ACKS has published
local woken       -- the clock of the last wake-up
local due         -- no hold expires before this
local retention, next_retention -- the longest announced in the last period, and in this one
local mark_time, mark_clock     -- where this period began
local old_time, old_clock       -- where the last period began: older changes may be trimmed
local floor_time  -- about when the change at the floor happened

local function head() return pack('>c8I6I6I6', epoch, clock, now, roster) end

local function split(packed)
  local scopes = {}
  for at = 1, #packed, 8 do scopes[#scopes + 1] = sub(packed, at, at + 7) end
  return scopes
end

local function trim()
  if now - mark_time >= math.max(retention, 1000) then
    old_time, old_clock, mark_time, mark_clock = mark_time, mark_clock, now, clock
    retention, next_retention = next_retention, 0
  end
  local aged = call('ZCOUNT', CHANGED, 0, old_clock)
  local count = math.min(math.max(aged, call('ZCARD', CHANGED) - 1 - MAX_CHANGES), PAGE)
  if count == 0 then return end
  local last = tonumber(call('ZRANGE', CHANGED, count - 1, count - 1, 'WITHSCORES')[2])
  call('ZREMRANGEBYRANK', CHANGED, 0, count - 1)
  if count <= aged then
    floor_time = math.max(floor_time, old_time)
  else
    floor_time = floor_time + math.floor((now - floor_time) * (last - floor) / (clock - floor))
  end
  floor = last
end

-- Each scope gets a clock of its own, so that a page of changes can end anywhere.
local function record(scopes)
  local before, members = clock, {}
  for i = 1, #scopes do
    clock = clock + 1
    members[2 * i - 1], members[2 * i] = clock, scopes[i]
  end
  if #scopes > 0 then call('ZADD', CHANGED, unpack(members)) end
  if math.floor(before / 256) ~= math.floor(clock / 256) then trim() end
end

-- The changes after `from`, and the clock that they reach.
local function changes(from, limit)
  if from >= clock then return '', clock end
  local found = call('ZRANGE', CHANGED, from + 1, clock, 'BYSCORE', 'LIMIT', 0, limit, 'WITHSCORES')
  local packed = {}
  for i = 1, #found, 2 do packed[#packed + 1] = pack('>c8I6', found[i], found[i + 1]) end
  return table.concat(packed), #packed == limit and tonumber(found[#found]) or clock
end

local function post(stream, kept, at, news)
  -- Wake-ups are only a help, so a stream that is not ours is replaced and nothing more.
  if type(redis.pcall('XADD', stream, 'MAXLEN', kept, at .. '-1', 'n', news)) == 'table' then
    call('UNLINK', stream)
  end
end

-- A wake-up brings its changes along unless they are many, which saves its readers a round trip.
local function wake()
  if woken == clock then return end
  local from = woken
  if clock - woken > 128 or woken < floor then from = clock end
  post(WAKES, 256, clock, pack('>c8I6I6', epoch, from, clock) .. changes(from, 129))
  woken = clock
end

local function lowest_ack()
  return math.min(tonumber(call('ZRANGE', ACKED, 0, 0, 'WITHSCORES')[2]) or clock, clock)
end

local function publish_acks()
  local lowest = lowest_ack()
  if lowest > least_ack then
    -- Only a change that woke the readers has a writer waiting for it.
    if least_ack < woken then post(ACKS, 1, lowest, pack('>c8I6', epoch, lowest)) end
    least_ack = lowest
  end
end

local function receipt()
  return head() .. pack('>I6I6', lowest_ack(), math.max(settled_at - now, 0))
end

-- HELD counts the holds on each scope, and keeps each hold's scopes under its id.
local function hold(packed, period)
  local scopes = split(packed)
  record(scopes)
  local id = pack('>I6', clock)
  call('ZADD', HOLDS, now + period, id)
  call('HSET', HELD, id, packed)
  for i = 1, #scopes do call('HINCRBY', HELD, scopes[i], 1) end
  due = math.min(due, now + period)
end

local function unhold(id)
  if call('ZREM', HOLDS, id) == 0 then return nil end
  local scopes = split(call('HGET', HELD, id))
  local unheld = {id}
  for i = 1, #scopes do
    if call('HINCRBY', HELD, scopes[i], -1) <= 0 then unheld[#unheld + 1] = scopes[i] end
  end
  call('HDEL', HELD, unpack(unheld))
  return scopes
end

-- Holds that are left for the next call still count as held, which is the safe side.
local function end_expired_holds()
  for _, id in ipairs(call('ZRANGE', HOLDS, 0, now, 'BYSCORE', 'LIMIT', 0, 64)) do
    record(unhold(id))
  end
  due = math.min(tonumber(call('ZRANGE', HOLDS, 0, 0, 'WITHSCORES')[2]) or NEVER, NEVER)
end

-- Each collection gets a placeholder, so that an empty one differs from a lost one. The
-- roster's switches are kept.
local function start_epoch(time, replication_id)
  call('UNLINK', STATE, CHANGED, HOLDS, HELD, ACKED, SEEN, LIVE, WAKES, ACKS)
  if call('TYPE', ROSTER).ok ~= 'hash' then call('UNLINK', ROSTER) end
  for _, key in ipairs{CHANGED, HOLDS, ACKED, SEEN, LIVE} do call('ZADD', key, 'inf', '') end
  for _, key in ipairs{HELD, ROSTER} do call('HSET', key, '', '') end
  local random = redis.sha1hex(ARGV[1] .. time[1] .. '.' .. time[2] .. replication_id)
  epoch = pack('>I4I4', tonumber(sub(random, 1, 8), 16), tonumber(sub(random, 9, 16), 16))
  lineage, clock, floor, roster, least_ack, woken, due = replication_id, 0, 0, 0, 0, 0, NEVER
  retention, next_retention, mark_time, mark_clock = 0, 0, now, 0
  old_time, old_clock, floor_time = now, 0, now
  local handover = tonumber(ARGV[2])
  settled_at = now + handover + LEASE
  hold(NAMESPACE, handover + HOLD)
  wake()
end

local function set_switch(method, on, version)
  call('HSET', ROSTER, 's' .. method, pack('>BI6', on, version))
  roster = roster + 1
  record{method}
  wake()
end

local function switch_version(method)
  local stored = call('HGET', ROSTER, 's' .. method)
  return stored and unpack_struct('>I6', stored, 2) or 0
end

-- `write` returns its answer, and whether the readers must hear of it. One wake-up serves them all.
local function for_each_write(write)
  local answers, must_wake = {}, false
  for i = 4, #ARGV do
    local answer, wakes = write(ARGV[i])
    answers[i - 3], must_wake = answer, must_wake or wakes
  end
  if must_wake then wake() end
  return answers
end

local function run(operation)
  if operation == 'sync' then
    local reader, from = ARGV[4], 0
    local applied_epoch, applied = unpack_struct('>c8I6', ARGV[5])
    if applied_epoch == epoch then from = math.min(applied, clock) end
    local page, to = changes(from, PAGE)
    -- A reader that is not registered has no lease, and gets none without these changes.
    if to == clock and call('ZADD', SEEN, now, reader) == 1 then
      call('ZADD', ACKED, clock, reader)
    elseif call('ZADD', ACKED, 'XX', 'GT', 'CH', from, reader) == 1 then
      publish_acks()
    end
    return head() .. pack('>I6I6I6I4', floor, from, to, call('ZCARD', SEEN) - 1) .. page

  elseif operation == 'probe' then
    local answers, start = {}, head()
    for i = 4, #ARGV do
      local scopes, changed, held = split(ARGV[i]), floor, 0
      for _, at in ipairs(call('ZMSCORE', CHANGED, unpack(scopes))) do
        if at then changed = math.max(changed, tonumber(at)) end
      end
      if due ~= NEVER then
        for _, count in ipairs(call('HMGET', HELD, unpack(scopes))) do
          if count then held = 1 end
        end
      end
      answers[i - 3] = start .. pack('>I6B', changed, held)
    end
    return answers

  elseif operation == 'hold' then
    return for_each_write(function(packed)
      hold(packed, HOLD)
      return receipt(), true
    end)

  elseif operation == 'release' then
    return for_each_write(function(packed)
      local hold_epoch, id, wakes, rest = unpack_struct('>c8c6B', packed)
      local intact = hold_epoch == epoch and unhold(id)
      record(split(sub(packed, rest)))
      return receipt() .. (intact and '\1' or '\0'), not intact or wakes == 1
    end)

  elseif operation == 'record' then
    return for_each_write(function(packed)
      record(split(packed))
      return receipt(), true
    end)

  elseif operation == 'extend' then
    return for_each_write(function(packed)
      local id = sub(packed, 9)
      if sub(packed, 1, 8) ~= epoch or not call('ZSCORE', HOLDS, id) then return '\0' end
      call('ZADD', HOLDS, now + HOLD, id)
      return '\1'
    end)

  elseif operation == 'leave' or operation == 'evict' then
    local readers = {ARGV[4]}
    if operation == 'evict' then
      local seen_epoch, seen_at = unpack_struct('>c8I6', ARGV[4])
      if seen_epoch ~= epoch then return '' end
      readers = call('ZRANGE', SEEN, 0, seen_at - 1, 'BYSCORE', 'LIMIT', 0, 1024)
    end
    if #readers > 0 then
      call('ZREM', SEEN, unpack(readers))
      call('ZREM', ACKED, unpack(readers))
      publish_acks()
    end
    return ''

  elseif operation == 'announce' then
    local known, longest, switches, forgotten = ARGV[4], tonumber(ARGV[5]), ARGV[6], ARGV[7]
    for i = 8, #ARGV, 2 do
      if call('ZADD', LIVE, now + ANNOUNCEMENT, ARGV[i]) == 1 then
        call('HSET', ROSTER, 'p' .. ARGV[i], ARGV[i + 1])
        roster = roster + 1
      end
    end
    roster = roster + call('ZREMRANGEBYSCORE', LIVE, 0, now)
    if known == pack('>c8I6', epoch, roster) then
      for _, id in ipairs(split(forgotten)) do call('HDEL', ROSTER, 'p' .. id) end
    end
    for at = 1, #switches, 15 do
      local method, on, version = unpack_struct('>c8BI6', switches, at)
      if version > switch_version(method) then set_switch(method, on, version) end
    end
    retention, next_retention = math.max(retention, longest), math.max(next_retention, longest)
    trim()
    if known == pack('>c8I6', epoch, roster) then return {head(), {}, {}} end
    return {head(), call('ZRANGE', LIVE, 0, -1), call('HGETALL', ROSTER)}

  elseif operation == 'switch' then
    set_switch(ARGV[4], tonumber(ARGV[5]), math.max(switch_version(ARGV[4]) + 1, now))
    return receipt()

  elseif operation == 'stats' or operation == 'vet' then
    local readers, holds, scopes = call('ZCARD', SEEN), call('ZCARD', HOLDS), call('ZCARD', CHANGED)
    return pack('>I6I6I6I6', readers - 1, holds - 1, scopes - 1, now - floor_time)
  end
end

-- A denied command would fail an operation halfway, so a process checks them all when it starts.
if ARGV[3] == 'vet' then
  local needed = {'INFO replication', 'TIME', 'GET K', 'SET K 0', 'EXISTS K', 'TYPE K', 'UNLINK K',
    'HGET K 0', 'HMGET K 0', 'HGETALL K', 'HSET K 0 0', 'HDEL K 0', 'HINCRBY K 0 0', 'ZADD K 0 0',
    'ZREM K 0', 'ZSCORE K 0', 'ZMSCORE K 0', 'ZCARD K', 'ZCOUNT K 0 0', 'ZRANGE K 0 0',
    'ZREMRANGEBYRANK K 0 0', 'ZREMRANGEBYSCORE K 0 0', 'XADD K * 0 0', 'XREAD STREAMS K 0',
    'SCRIPT LOAD 0'}
  local denied = {}
  for _, command in ipairs(needed) do
    local words = {}
    for word in string.gmatch(command, '%S+') do words[#words + 1] = word == 'K' and STATE or word end
    local known, allowed = pcall(redis.acl_check_cmd, unpack(words))
    if not (known and allowed) then denied[#denied + 1] = words[1] end
  end
  if #denied > 0 then
    return redis.error_reply('NOPERM the ledger needs these commands: ' .. table.concat(denied, ', '))
  end
end

-- A restart and a promotion both change the replication id. It is read here, and not once per
-- connection, because a connection can outlive either.
local replication_id = string.match(call('INFO', 'replication'), 'master_replid:(%x+)')
if not replication_id then
  return redis.error_reply('FORMAT this server does not report master_replid in INFO')
end
local time = call('TIME')
local wall = time[1] * 1000 + math.floor(time[2] / 1000)

local stored = redis.pcall('GET', STATE)
if type(stored) == 'string' and #stored == 139 and string.byte(stored) == FORMAT then
  format, epoch, lineage, clock, floor, now, settled_at, roster, least_ack, woken, due, retention,
    next_retention, mark_time, mark_clock, old_time, old_clock, floor_time = unpack_struct(LAYOUT, stored)
elseif type(stored) == 'string' and #stored > 0 and string.byte(stored) > FORMAT and string.byte(stored) < 32 then
  return redis.error_reply('FORMAT the ledger is of a newer format; upgrade thrift-cache')
end

local function attempt(lost)
  if lost then
    now = wall
    start_epoch(time, replication_id)
  else
    now = math.max(now, wall)
    if due <= now then end_expired_holds() end
  end
  local reply = run(ARGV[3])
  local state = pack(LAYOUT, FORMAT, epoch, lineage, clock, floor, now, settled_at, roster, least_ack,
    woken, due, retention, next_retention, mark_time, mark_clock, old_time, old_clock, floor_time)
  if state ~= stored then call('SET', STATE, state) end
  return reply
end

local lost = lineage ~= replication_id or call('EXISTS', CHANGED, HOLDS, HELD, ACKED, SEEN, LIVE, ROSTER) ~= 7
local ok, reply = pcall(attempt, lost)
if ok then return reply end
-- A failure may have left the ledger half changed, so it counts as lost.
call('UNLINK', STATE)
return attempt(true)
