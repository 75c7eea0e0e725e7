// Runs traced steps for a few threads, in the order that scheduler.py would. It knows NumPy's operations, and no PTX.
// Every value is a 64-bit word: an integer extended by its sign or by zeros, or a float's bits.

typedef unsigned long long u64;
typedef long long i64;
typedef unsigned char u8;

// In the order of `Code` in tracing.py.
enum {
    MOVE, ADD, SUBTRACT, MULTIPLY, AND, OR, XOR, SHIFT_LEFT, SHIFT_RIGHT, SHIFT_SIGNED, EQUAL, LESS, LESS_SIGNED,
    DIVIDE, DIVIDE_SIGNED, REMAINDER, REMAINDER_SIGNED, SELECT,
    REAL_ADD, REAL_SUBTRACT, REAL_MULTIPLY, REAL_DIVIDE, REAL_EQUAL, REAL_LESS, WIDEN, NARROW, FROM_SIGNED, TO_SIGNED,
    NUMPY, LEAVE_IF, LOCATE, LOAD, STORE, STORED
};
enum { DONE, NEEDS_NUMPY, WIDEST = 16 };

// Slot `to` gets a result from slots x, y and z. Its `spare` upper bits are then filled with zeros, or with its sign.
typedef struct { i64 code, to, x, y, z, spare, is_signed; } Operation;
// Its operations are `first` up to `end`. It has no trace if `first` is negative.
// It may use the memories from `memory` up to `memory_end`.
typedef struct { i64 rank, first, end, guard, negated, target, memory, memory_end, issued, warps; } Step;
// A thread finds `address` at `data[address - bias[thread] - origin + base[thread]]`, from `start` up to `end`.
// Accesses are logged under its `number`, unless that is negative.
typedef struct { i64 start, end, origin, number; u8 *data, *undefined; i64 *bias, *base; } Memory;
typedef struct { i64 step, time, thread, memory, offset, width, writes; u8 *place, old[WIDEST], new[WIDEST]; } Entry;

typedef struct {
    Operation* operations;
    Step* steps;
    Memory* memories;
    Entry* log;
    u64* slots;                                     // a row for each slot, with a column for each lane
    i64 *threads, *places, *group, *active, *offsets;  // an element for each lane
    i64 lanes, log_room, rank_limit, time_limit;
    i64 now, logged, stores, resume;                // `resume` is the operation to go on from, or 0
} Burst;

static inline double real(u64 bits) { return __builtin_bit_cast(double, bits); }
static inline u64 word(double value) { return __builtin_bit_cast(u64, value); }
static inline void copy(u8* to, const u8* from, i64 count) {
    for (i64 i = 0; i < count; ++i) ((volatile u8*)to)[i] = from[i];  // volatile: there is no memcpy to call
}

#define LANES for (i64 i = 0, l; i < count && (l = active[i], 1); ++i)
#define EACH(result) \
    LANES { \
        u64 x = xs[l], y = ys[l], z = zs[l], high = (u64)(result) << spare; \
        to[l] = is_signed ? (u64)((i64)high >> spare) : high >> spare; \
    } \
    break
// Which of two NaNs gives its payload is up to a compiler, so that is left to NumPy's.
#define REAL(operator) \
    LANES if (xs[l] != ys[l] && real(xs[l]) != real(xs[l]) && real(ys[l]) != real(ys[l])) return -1; \
    LANES to[l] = word(real(xs[l]) operator real(ys[l])); \
    break

// The one memory in which every lane's access is allowed, aligned and defined, or none.
static Memory* locate(Burst* b, i64 at, const u64* addresses, i64 width, i64 writes, const i64* active, i64 count) {
    for (Memory* m = b->memories + b->steps[at].memory; m < b->memories + b->steps[at].memory_end; ++m) {
        i64 inside = 0;
        LANES {
            i64 thread = b->threads[l], address = addresses[l] - m->bias[thread];
            if (address < m->start || address > m->end - width || address & (width - 1)) break;
            b->offsets[l] = address - m->origin + m->base[thread];
            ++inside;
        }
        if (inside < count) continue;
        if (m->undefined && !writes)
            LANES for (i64 k = 0; k < width; ++k) if (m->undefined[b->offsets[l] + k]) return 0;
        return m;
    }
    return 0;
}

// Runs a step's operations from `from` on. Gives 0 at their end, the next one if NumPy must act first, or -1 if the
// step must be left to the scheduler, in which case it has changed nothing.
static i64 operate(Burst* b, i64 at, i64 from, const i64* active, i64 count) {
    Memory* m = 0;
    for (i64 index = from; index < b->steps[at].end; ++index) {
        Operation* o = b->operations + index;
        u64 *to = b->slots + o->to * b->lanes, *xs = b->slots + o->x * b->lanes;
        u64 *ys = b->slots + o->y * b->lanes, *zs = b->slots + o->z * b->lanes;
        i64 spare = o->spare, is_signed = o->is_signed, size = 8 - spare / 8;
        switch (o->code) {
        case MOVE: EACH(x);
        case ADD: EACH(x + y);
        case SUBTRACT: EACH(x - y);
        case MULTIPLY: EACH(x * y);
        case AND: EACH(x & y);
        case OR: EACH(x | y);
        case XOR: EACH(x ^ y);
        case SHIFT_LEFT: EACH(y < 64 ? x << y : 0);
        case SHIFT_RIGHT: EACH(y < 64 ? x >> y : 0);
        case SHIFT_SIGNED: EACH((i64)x >> (y < 64 ? y : 63));
        case EQUAL: EACH(x == y);
        case LESS: EACH(x < y);
        case LESS_SIGNED: EACH((i64)x < (i64)y);
        case DIVIDE: EACH(y ? x / y : 0);
        case DIVIDE_SIGNED: EACH(y + 1 < 2 ? x * y : (i64)x / (i64)y - ((i64)x % (i64)y && (i64)(x ^ y) < 0));
        case REMAINDER: EACH(y ? x % y : 0);
        case REMAINDER_SIGNED: EACH(y + 1 < 2 ? 0 : (i64)x % (i64)y);
        case SELECT: EACH(x ? y : z);
        case REAL_ADD: REAL(+);
        case REAL_SUBTRACT: REAL(-);
        case REAL_MULTIPLY: REAL(*);
        case REAL_DIVIDE: REAL(/);
        case REAL_EQUAL: EACH(real(x) == real(y));
        case REAL_LESS: EACH(real(x) < real(y));
        case WIDEN: EACH(word(__builtin_bit_cast(float, (unsigned)x)));
        case NARROW: EACH(__builtin_bit_cast(unsigned, (float)real(x)));
        case FROM_SIGNED: EACH(word((i64)x));
        case TO_SIGNED: EACH(__builtin_fabs(real(x)) < 0x1p63 ? (i64)real(x) : 1ull << 63);
        case NUMPY: return index + 1;
        case LEAVE_IF: LANES if (xs[l]) return -1; break;
        case LOCATE:  // x holds the addresses, y the width, and z whether it writes
            if (!(m = locate(b, at, xs, *ys, *zs, active, count))) return -1;
            if (m->number >= 0) LANES {
                Entry* e = b->log + b->logged++;
                e->step = at, e->time = b->now + 1, e->thread = b->threads[l], e->memory = m->number;
                e->offset = b->offsets[l], e->width = *ys, e->writes = *zs, e->place = m->data + e->offset;
                if (*zs) copy(e->old, e->place, *ys);
            }
            break;
        case LOAD: EACH(({ u64 v = 0; copy((u8*)&v, m->data + b->offsets[l] + x, size); v; }));
        case STORE:
            LANES copy(m->data + b->offsets[l] + xs[l], (u8*)&ys[l], size);
            if (m->undefined) LANES copy(m->undefined + b->offsets[l] + xs[l], (u8*)&(u64){0}, size);
            if (m->number >= 0) LANES copy(b->log[b->logged - count + i].new + xs[l], (u8*)&ys[l], size);
            break;
        case STORED: ++b->stores; break;
        }
    }
    return 0;
}

// Runs the lanes that are furthest behind, until they come to a step or a limit that is the scheduler's to deal with.
int run(Burst* b) {
    i64 *places = b->places, *group = b->group;
    for (;;) {
        i64 at = places[0], size = 0, warps = 0, waiting = b->rank_limit;
        for (i64 l = 0; l < b->lanes; ++l) if (b->steps[places[l]].rank < b->steps[at].rank) at = places[l];
        for (i64 l = 0; l < b->lanes; ++l) {
            if (places[l] == at) {
                warps += !size || b->threads[l] >> 5 != b->threads[group[size - 1]] >> 5;
                group[size++] = l;
            } else if (b->steps[places[l]].rank < waiting) waiting = b->steps[places[l]].rank;
        }
        if (b->steps[at].rank >= b->rank_limit) return DONE;

        i64 count, *active, target = -1, outcome = 0;
        while (b->steps[at].rank < waiting) {
            Step* step = b->steps + at;
            count = size, active = group, outcome = -1;
            if (step->first < 0 || b->now >= b->time_limit || b->logged + size > b->log_room) break;
            if (step->guard >= 0) {
                u64* guards = b->slots + step->guard * b->lanes;
                count = 0, active = b->active;
                for (i64 i = 0; i < size; ++i) if (guards[group[i]] != step->negated) active[count++] = group[i];
            }
            outcome = count ? operate(b, at, b->resume ? b->resume : step->first, active, count) : 0;
            b->resume = outcome > 0 ? outcome : 0;
            if (outcome) break;
            ++b->now, ++step->issued, step->warps += warps;
            at = step->target >= 0 && count == size ? step->target : at + 1;
            if (step->target >= 0 && count && count < size) {
                target = step->target;
                break;
            }
        }
        for (i64 i = 0; i < size; ++i) places[group[i]] = at;
        if (target >= 0) LANES places[l] = target;
        if (outcome) return outcome > 0 ? NEEDS_NUMPY : DONE;
    }
}

// Puts back the bytes that the logged stores replaced.
void undo(Burst* b) {
    for (Entry* e = b->log + b->logged; e-- > b->log;)
        if (e->writes) copy(e->place, e->old, e->width);
}
