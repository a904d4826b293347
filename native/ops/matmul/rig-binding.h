// The matmul's rig, for Python.
#pragma once

#include "binding.h"
#include "rig.h"

namespace matmul {

inline tuner_problem problem_of(const py::handle & p) {
    const auto name   = [&](const char * field) { return keep(p.attr(field).cast<std::string>()); };
    const auto number = [&](const char * field) { return p.attr(field).cast<int32_t>(); };
    return { name("op"),        name("type"),           number("rows"),
             number("k"),       number("batch_min"),    number("batch_max"),
             number("experts"), number("experts_used"), name("glu"),
             uint32_t(number("operand_bits")),          number("precision_sum"),
             number("precision_input"),                          nullptr };
}

inline void bind(py::module_ & m) {
    py::class_<rig>(m, "MatmulRig")
        .def(py::init([](const device & owner, const py::handle & problem, int copies, size_t band) {
                 return std::make_unique<rig>(owner, problem_of(problem), problem.attr("siblings").cast<rig::sibling_list>(), copies, band);
             }),
             py::keep_alive<1, 2>())
        .def("set_batch", &rig::set_batch)
        .def("route", [](rig & r, int call, const array<int32_t> & ids) { r.route(call, ids.data()); })
        .def("write", [](rig & r, const std::string & name, const py::array & data) { r.write(name, data.data(), data.nbytes()); })
        .def("read",
             [](const rig & r, const std::string & name) {
                 const ggml_tensor * tensor = r.find(name);
                 array<float>        values(ggml_nelements(tensor));
                 ggml_backend_tensor_get(tensor, values.mutable_data(), 0, values.nbytes());
                 return values;
             })
        .def("run", &rig::run)
        .def("time", &rig::time)
        .def("time_neighbours", &rig::time_neighbours);
}

inline const bool bound = (rig_binders().push_back(bind), true);

}  // namespace matmul
