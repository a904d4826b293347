// What a compute shader asks of the device once it is specialized. The numbers are the SPIR-V specification's.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

namespace tuner {

class spirv_needs {
public:
    // Empty where a size rests on an operation that is not known here.
    std::optional<uint64_t> shared_bytes = 0;
    std::array<uint32_t, 3> workgroup{};
    bool                    cooperative_matrices = false;

    spirv_needs(const uint32_t * words, size_t count, const std::map<uint32_t, uint32_t> & specialized) {
        enum { header_words = 5, function = 54 };
        for (size_t at = header_words; at < count && (words[at] & 0xffff) != function;) {
            const size_t length = words[at] >> 16;
            if (length == 0 || length > count - at) {
                shared_bytes.reset();
                return;
            }
            operands word(words + at + 1, words + at + length);
            const size_t given = word.size();
            word.resize(std::max<size_t>(given, 6));
            read(words[at] & 0xffff, word, given, specialized);
            at += length;
        }
        const operands & ids = composites.count(size_constant) ? composites[size_constant] : size_ids;
        for (size_t axis = 0; axis < ids.size() && axis < workgroup.size(); ++axis) {
            workgroup[axis] = values[ids[axis]].value_or(0);
        }
    }

private:
    using operands = std::vector<uint32_t>;
    using value    = std::optional<uint32_t>;

    struct layout {
        uint64_t bytes, alignment;

        uint64_t stride() const { return aligned(bytes, alignment); }
    };

    static uint64_t aligned(uint64_t bytes, uint64_t alignment) { return (bytes + alignment - 1) / alignment * alignment; }

    void read(uint32_t opcode, const operands & word, size_t given, const std::map<uint32_t, uint32_t> & specialized) {
        enum { cooperative_matrix = 6022, local_size = 17, local_size_id = 38, spec_id = 1, built_in = 11, workgroup_size = 25, shared = 4 };
        const auto constant = [&](uint32_t otherwise) {
            const auto id   = spec_ids.find(word[1]);
            values[word[1]] = id != spec_ids.end() && specialized.count(id->second) ? specialized.at(id->second) : otherwise;
        };
        switch (opcode) {
            case 17:  // OpCapability
                cooperative_matrices |= word[0] == cooperative_matrix;
                break;
            case 16:  // OpExecutionMode
                workgroup = word[1] == local_size ? std::array{ word[2], word[3], word[4] } : workgroup;
                break;
            case 331:  // OpExecutionModeId
                size_ids = word[1] == local_size_id ? operands{ word[2], word[3], word[4] } : size_ids;
                break;
            case 71:  // OpDecorate
                if (word[1] == spec_id) {
                    spec_ids[word[0]] = word[2];
                }
                size_constant = word[1] == built_in && word[2] == workgroup_size ? word[0] : size_constant;
                break;
            case 41:  // OpConstantTrue, OpConstantFalse and their specializable forms
            case 42:
            case 48:
            case 49:
                constant(opcode == 41 || opcode == 48);
                break;
            case 43:  // OpConstant, OpSpecConstant
            case 50:
                constant(word[2]);
                break;
            case 44:  // OpConstantComposite, OpSpecConstantComposite
            case 51:
                composites[word[1]] = operands(word.begin() + 2, word.begin() + std::max<size_t>(given, 2));
                break;
            case 52:  // OpSpecConstantOp
                values[word[1]] = computed(word[2], word[3], word[4], word[5]);
                break;
            case 59:  // OpVariable
                if (word[2] == shared) {
                    const auto & own = types[word[0]];
                    shared_bytes     = shared_bytes && own ? aligned(*shared_bytes, own->alignment) + own->bytes : std::optional<uint64_t>();
                }
                break;
            default:
                if (const auto type = laid_out(opcode, word, given)) {
                    types[word[0]] = type;
                }
        }
    }

    // As in a storage buffer, which Vulkan gives as the bound on shared memory. A pointer stands for what it points to.
    std::optional<layout> laid_out(uint32_t opcode, const operands & word, size_t given) {
        switch (opcode) {
            case 20:  // OpTypeBool
                return layout{ 4, 4 };
            case 21:  // OpTypeInt, OpTypeFloat
            case 22:
                return layout{ (word[1] + 7) / 8, std::max((word[1] + 7) / 8, 1u) };
            case 23:  // OpTypeVector
                if (const auto part = types[word[1]]) {
                    return layout{ part->bytes * word[2], part->alignment * (word[2] == 2 ? 2 : 4) };
                }
                return {};
            case 28:  // OpTypeArray
                if (const auto part = types[word[1]]; part && values[word[2]]) {
                    return layout{ part->stride() * *values[word[2]], part->alignment };
                }
                return {};
            case 30: {  // OpTypeStruct
                layout whole{ 0, 1 };
                for (size_t member = 1; member < given; ++member) {
                    const auto part = types[word[member]];
                    if (!part) {
                        return {};
                    }
                    whole = { aligned(whole.bytes, part->alignment) + part->bytes, std::max(whole.alignment, part->alignment) };
                }
                return whole;
            }
            case 32:  // OpTypePointer
                return types[word[2]];
        }
        return {};
    }

    value computed(uint32_t opcode, uint32_t first, uint32_t second, uint32_t third) {
        if (opcode == 81) {  // OpCompositeExtract
            return second < composites[first].size() ? values[composites[first][second]] : value();
        }
        if (!values[first]) {
            return {};
        }
        const uint32_t a = *values[first];
        if (opcode == 168) {  // OpLogicalNot
            return !a;
        }
        if (opcode == 169) {  // OpSelect
            return values[a ? second : third];
        }
        if (!values[second]) {
            return {};
        }
        const uint32_t b = *values[second];
        switch (opcode) {
            case 128: return a + b;
            case 130: return a - b;
            case 132: return a * b;
            case 134: return b ? a / b : value();
            case 137: return b ? a % b : value();
            case 166: return a || b;
            case 167: return a && b;
            case 170: return a == b;
            case 171: return a != b;
            case 172: return a > b;
            case 174: return a >= b;
            case 176: return a < b;
            case 178: return a <= b;
            case 199: return a & b;
        }
        return {};
    }

    std::map<uint32_t, uint32_t>              spec_ids;
    std::map<uint32_t, value>                 values;
    std::map<uint32_t, operands>              composites;
    std::map<uint32_t, std::optional<layout>> types;
    operands                                  size_ids;
    uint32_t                                  size_constant = 0;
};

}  // namespace tuner
