// A user's program over an installed llama.cpp. Its arguments are the model, and where backends are that are modules.
#include "../decode.cpp"

int main(int count, char ** arguments) {
    if (count > 2) {
        ggml_backend_load_all_from_path(arguments[2]);
    }
    return decode(arguments[1], 1);
}
